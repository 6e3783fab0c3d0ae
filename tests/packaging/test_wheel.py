"""Builds the wheel for this torch, installs it with pip outside the checkout, and uses it as a runtime image
would: with no compiler on the path, and a home that cannot be written to.

Building fetches its tools, so these tests need a package index.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PORTABLE = shutil.which("micromamba") is not None
UNWRITABLE = "/dev/null/home"  # permissions would not stop root
JOB = "import torch; torch.empty(1 << 20, device='cuda'); print(torch.cuda.get_allocator_backend())"
WATCHED = "import sys; print(any('Watcher' in type(it).__name__ for it in sys.meta_path))"


def run(*command, check=True, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **keywords)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def pip(*arguments):
    """With no trace of the checkout."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return run(sys.executable, "-m", "pip", *arguments, env=env).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "scripts/build-wheel", *([] if PORTABLE else ["--host"]), "-o", ".", "installed", cwd=folder)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """installed(*command, **variables) runs a program of a new environment that has this one's torch."""
    folder, work = map(tmp_path_factory.mktemp, ("my env", "work"))
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "the_users_packages.pth").write_text(sysconfig.get_path("purelib"))
    pip("--python", folder / "bin/python", "install", "--ignore-installed", "--no-deps", wheel)

    def start(*command, check=True, **variables):
        env = {"PATH": str(folder / "bin"), "HOME": UNWRITABLE, **variables}
        return run(*command, check=check, env=env, cwd=work)

    start.folder = work
    return start


@pytest.fixture(scope="module")
def device(installed):
    """The variables for the simulator that the wheel holds."""
    show = "import json; from repage import _simulator; print(json.dumps(_simulator.environment()))"
    return json.loads(installed("python", "-c", show).stdout)


@pytest.mark.skipif(not PORTABLE, reason="the compiler for manylinux_2_28 is fetched by micromamba")
def test_auditwheel_has_passed_it_for_the_platform_of_torchs_wheels(wheel):
    assert wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")


def test_it_needs_no_index_and_so_cannot_replace_torch_or_torchs_cuda(wheel):
    said = pip("install", "--dry-run", "--ignore-installed", "--no-index", wheel)
    (package,) = said.rpartition("Would install")[2].split()
    assert package.startswith("repage-")


def test_mimalloc_is_inside_the_library_and_its_licence_comes_too(wheel):
    with zipfile.ZipFile(wheel) as files:
        assert b"mimalloc: " in files.read("repage/native/lib/librepage.so.0")
        assert any(name.endswith("mimalloc/LICENSE") for name in files.namelist())


def test_all_that_is_compiled_is_ready_made(installed):
    done = installed("repage", "build")
    assert "/native/ready/adapter-torch" in done.stdout and not done.stderr


def test_the_variable_is_enough_for_a_launchers_children(installed, device):
    # -I ignores PYTHONPATH, so only the installed .pth file can bring Repage in.
    launcher = f"import subprocess; subprocess.run(['python', '-I', '-c', {JOB!r}], check=True)"
    assert installed("python", "-c", launcher, REPAGE="1", **device).stdout == "repage\n"


def test_repage_run_reaches_a_python_that_ignores_pythonpath_whatever_the_variable_says(installed):
    assert installed("repage", "run", "python", "-I", "-c", WATCHED, REPAGE="0").stdout == "True\n"


@pytest.mark.parametrize(
    ("value", "on"),
    [("1", True), (" True\r", True), ('"on"', True), ("0", False), ("OFF ", False), ("", False)],
)
def test_the_variable_as_people_type_it(value, on, installed):
    done = installed("python", "-c", WATCHED, REPAGE=value)
    assert (done.stdout, done.stderr) == (f"{on}\n", "")


def test_a_mistake_in_the_variable_stops_only_a_python_that_imports_torch(installed, fake_torch):
    site = fake_torch()["PYTHONPATH"].partition(os.pathsep)[0]
    done = installed(
        "python", "-c", "print('ran'); import torch", REPAGE="ture", PYTHONPATH=site, check=False
    )
    assert (done.returncode, done.stdout) == (1, "ran\n")
    assert done.stderr == "repage: REPAGE is 'ture'. Set it to 1 to use Repage, or else to 0.\n"


def test_without_the_variable_python_loads_nothing_more(installed):
    imports = installed("python", "-X", "importtime", "-c", "pass").stderr
    assert "| site" in imports and "repage" not in imports


def test_another_build_of_torch_is_not_given_the_ready_made_adapter(installed, fake_torch):
    site = fake_torch("2.11.0+cu130")["PYTHONPATH"].partition(os.pathsep)[0]
    done = installed("repage", "build", PYTHONPATH=site, REPAGE_CACHE_DIR="cache", check=False)
    assert "this wheel has no adapter for torch 2.11.0+cu130" in done.stderr
    assert "There is no C++ compiler" in done.stderr


def test_the_doctor_is_content(installed, device):
    assert "serves tensors" in installed("repage", "doctor", **device).stdout


def test_pip_removes_all_that_it_installed_as_the_readme_says(wheel, tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin/python"
    pip("--python", python, "install", "--no-deps", wheel)
    run(tmp_path / "bin/repage", "run", "--help", env={"REPAGE": "1"})
    pip("--python", python, "uninstall", "-y", "repage")
    assert list(tmp_path.rglob("repage*")) == []


def test_a_job_is_recorded_and_replayed_at_the_prices_of_a_check(installed):
    """One of the checks needs PyTorch's own allocator, which the variable must not replace."""
    chosen = ["-k", "latency.device_pages", "-k", "wait_for_kernels", "-k", "plain_memory_with"]
    printed = installed("repage", "check", "--rehearse", *chosen, REPAGE="1").stdout
    assert "Unmapping does not wait" in printed and "PASSED on the simulated device: 4 passed." in printed
    installed("repage", "record", "--device", "simulated", "-o", "job.trace", "-c", JOB)
    printed = installed(
        "repage", "bench", "--repeats", "1", "--prices", "repage-check.json", "job.trace"
    ).stdout
    assert "prices are from a rehearsal" in printed
    report = json.loads((installed.folder / "repage-bench.json").read_text())
    (_, create, map_, set_access, _, _), *_ = report["prices"]["rows"]
    assert len({create, map_, set_access}) > 1
    assert report["traces"][0]["allocators"]["repage"]["room"]["completed"]
