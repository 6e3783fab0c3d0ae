"""Fixtures for every Python test. Whatever touches CUDA runs in a child, on the simulated device."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent
GIB = 1 << 30

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def _environment(device, env):
    """This process's environment, less the developer's own allocator settings, plus the test's."""
    from repage import _simulator

    settings = ("REPAGE", "REPAGE_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
    result = {name: value for name, value in os.environ.items() if name not in settings}
    result["PYTHONPATH"] = os.pathsep.join([str(ROOT / "python"), str(ROOT / "bench")])
    result["OMP_NUM_THREADS"] = "1"
    if device is not None:
        result.update(_simulator.environment(**{"capacity": 8 * GIB, **device}))
    result.update(env or {})
    return {name: str(value) for name, value in result.items() if value is not None}


@pytest.fixture(scope="session")
def child_environment():
    """child_environment(env=None, simulated=True, **device) -> the variables that `run_python` would use."""
    return lambda env=None, simulated=True, **device: _environment(device if simulated else None, env)


@pytest.fixture(scope="session")
def run_python(child_environment):
    """run_python(program, *arguments, ...) -> subprocess.CompletedProcess with text output.

    `program` is a snippet (str), a script (Path) or the interpreter's own arguments (list). Keywords:
    `repage=True` runs it under `repage run`; `env` adds variables (None removes one); `check=False` allows
    a failure; `simulated=False` leaves the device out; `input`, `cwd` and `timeout` are subprocess's; the
    rest (`capacity`, `devices`, `data`, ...) describe the device, as for `repage._simulator.environment`.
    """

    def run(program, *arguments, repage=False, check=True, timeout=600, input=None, cwd=None, **setting):
        if isinstance(program, str):
            program = ["-c", textwrap.dedent(program)]
        command = [sys.executable, *(program if isinstance(program, list) else [program]), *arguments]
        if repage:
            command = [sys.executable, "-m", "repage", "run", *command]
        done = subprocess.run(
            [str(word) for word in command],
            env=child_environment(**setting),
            input=input,
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            text=True,
        )
        if check and done.returncode != 0:
            pytest.fail(
                f"The child exited with {done.returncode}.\n{done.stdout}\n{done.stderr}", pytrace=False
            )
        return done

    return run


@pytest.fixture(scope="session")
def run_repage(run_python):
    """run_repage(*arguments, ...) runs the `repage` command; the keywords are those of `run_python`."""
    return lambda *arguments, **keywords: run_python(["-m", "repage"], *arguments, **keywords)


@pytest.fixture
def fake_torch(tmp_path, child_environment):
    """A stand-in for torch, for tests of finding, importing and compiling that need not pay for the real one.

    fake_torch(version, cuda, ...) installs one in tmp_path/site, and returns the variables that select it.
    """

    def install(version="2.11.0+cu130", cuda="13.0", hip=None, abi="__cxx11", code=""):
        files = {
            "torch/__init__.py": f"from torch import version\n{code}",
            "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n",
            "torch/lib/libc10.so": f"/* {abi} */",  # the linker takes a comment for an empty script
            "torch/lib/libc10_cuda.so": "/* */",
        }
        for name, text in files.items():
            path = Path(tmp_path, "site", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        path = os.pathsep.join([str(tmp_path / "site"), child_environment(simulated=False)["PYTHONPATH"]])
        return {"PYTHONPATH": path, "REPAGE_CACHE_DIR": tmp_path / "cache", "PYTHONDONTWRITEBYTECODE": "1"}

    return install
