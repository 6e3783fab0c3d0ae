"""torch-memory-saver, which frees memory by intercepting the runtime's cudaMalloc."""

import importlib.util
from pathlib import Path

import pytest

PROGRAM = """
    import contextlib, sys, torch
    from repage import _simulator
    from torch_memory_saver import torch_memory_saver as saver

    kept = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    scopes = {"region": saver.region, "graph": lambda: saver.cuda_graph(graph), "all": contextlib.nullcontext}
    with scopes[sys.argv[1]]():
        pausable = torch.zeros(3 << 30, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    before = _simulator.device_bytes()
    saver.pause()
    freed = before - _simulator.device_bytes()
    saver.resume()
    is_backed = bool(_simulator.backing(pausable.data_ptr()).physical)
    print(freed >> 30, _simulator.device_bytes() == before, is_backed)
"""


@pytest.mark.parametrize("scope", ["region", "graph", "all"])
def test_pause_frees_what_was_allocated_in_its_scope(scope, run_python, child_environment):
    packages = Path(importlib.util.find_spec("torch_memory_saver").origin).parent.parent
    device = child_environment()
    variables = {
        "LD_PRELOAD": f"{packages}/torch_memory_saver_hook_mode_preload_cu13.abi3.so:{device['LD_PRELOAD']}",
        "LD_LIBRARY_PATH": f"{device['LD_LIBRARY_PATH']}:{packages}/nvidia/cu13/lib",
        "TMS_INIT_ENABLE": "1" if scope == "all" else None,
    }
    assert run_python(PROGRAM, scope, repage=True, env=variables).stdout.split() == ["3", "True", "True"]
