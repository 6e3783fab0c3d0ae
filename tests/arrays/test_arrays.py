"""The adapters for CuPy and Numba, with the real packages. scripts/check-array-libraries installs those."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from repage import _paths, _simulator


def _require(library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}: run scripts/check-array-libraries")


def _run(library, run_python, *options, **variables):
    _require(library)
    run_python(
        [*options, Path(__file__).with_name(f"with_{library}.py")],
        env={"NUMBA_CUDA_MEMORY_MANAGER": "repage.allocators.numba", **variables},
        capacity=256 << 20,
        devices=2,
        data=True,
        schedule="manual",
    )


@pytest.mark.parametrize("library", ["cupy", "numba"])
def test_arrays_share_pytorchs_memory(library, run_python):
    _run(library, run_python)


def test_so_do_those_of_numba_without_numba_cuda(run_python):
    """numba-cuda takes the place of numba.cuda through a .pth file, and -S leaves those out."""
    path = os.pathsep.join([str(_paths.PACKAGE.parent), *sys.path])
    _run("numba", run_python, "-S", PYTHONPATH=path, NUMBA_CUDA_DRIVER=_simulator.library_path())


PROGRAMS = {
    "CuPy": "import cupy, repage.allocators.cupy as ours; cupy.cuda.set_allocator(ours.allocate); "
    "new = cupy.empty",
    "Numba": "from numba import cuda; new = cuda.device_array",
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_a_job_without_torch_gets_a_summary_and_a_page(library, run_repage, tmp_path):
    _require(library.lower())
    program = f"{PROGRAMS[library]}; kept = new(48 << 20, 'b'); new(1 << 40, 'b')"
    env = {"NUMBA_CUDA_MEMORY_MANAGER": "repage.allocators.numba"}
    options = ["--summary", "--report", "run.html"]
    done = run_repage("run", *options, "-c", program, env=env, cwd=tmp_path, check=False)
    assert "repage: GPU 0: peak live 48.00 MiB" in done.stderr
    page = (tmp_path / "run.html").read_text()
    assert f"The pool of {library}" in page and "<h2>The error</h2>" in page
