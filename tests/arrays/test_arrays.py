"""The adapters for CuPy and Numba, with the real packages. scripts/check-array-libraries installs those."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from repage import _paths, _simulator


def _run(library, run_python, *options, **variables):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}: run scripts/check-array-libraries")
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
