"""The Python package agrees with the library, and costs nothing until it is used."""

import ctypes
import re
from pathlib import Path

import repage
from repage import _paths, _stats

ROOT = Path(__file__).parents[2]


def test_importing_does_not_import_torch(run_python):
    program = "import sys, repage; print(sorted({'torch', 'ctypes', 'subprocess'} & set(sys.modules)))"
    assert run_python(program, simulated=False).stdout == "[]\n"


def test_there_is_one_version():
    library = ctypes.CDLL(str(_paths.LIBRARY))
    library.repage_version.restype = ctypes.c_char_p
    packaged = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert repage.__version__ == library.repage_version().decode() == packaged


def test_stats_survive_a_pool_name_that_is_not_utf_8():
    report = b'{"version":1,"device":0,"live_bytes":512,"pools":[{"name":"\xff","live_bytes":512}]}'
    assert _stats.from_json(report) == {"live_bytes": 512}


def test_only_one_file_knows_of_torchs_versions():
    sources = (ROOT / "torch_plugin").rglob("*.*")
    assert [path.name for path in sources if "TORCH_VERSION" in path.read_text()] == ["torch_versions.h"]


def test_another_backend_and_a_clean_exit(run_python):
    """`backend` is the one setting that PyTorch acts on while it is imported."""
    program = """
        import repage, torch
        repage.install()
        pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
        torch.cuda.memory._record_memory_history(stacks="python")
        with repage.region("weights"):
            weights = torch.empty(1000, device="cuda")
            with torch.cuda.graph(graph):
                result = weights.clone()
        torch.cuda.memory._snapshot()
        repage.sleep("weights")
        print(repage.stats()["live_bytes"] == torch.cuda.memory_allocated() > 0)
    """
    done = run_python(program, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert done.stdout == "True\n"
    assert done.stderr.count("repage: ") - done.stderr.count("repage: compiling") == 1
    assert "not needed with Repage, and ignored in PYTORCH_CUDA_ALLOC_CONF: backend" in done.stderr
