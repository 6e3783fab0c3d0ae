"""The adapters for CuPy and Numba, with the real packages. scripts/check-array-libraries installs those."""

import importlib.util
from pathlib import Path

import pytest


@pytest.mark.parametrize("library", ["cupy", "numba"])
def test_arrays_share_pytorchs_memory(library, run_python):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}: run scripts/check-array-libraries")
    run_python(
        Path(__file__).with_name(f"with_{library}.py"),
        env={"NUMBA_CUDA_MEMORY_MANAGER": "repage.allocators.numba"},
        capacity=256 << 20,
        devices=2,
        data=True,
        schedule="manual",
    )
