"""Libraries that use a block on a second stream without record_stream are safe beside a prefetcher."""

import json
from pathlib import Path

import pytest

ALLOCATORS = ["pytorch", "installed", "two_functions"]
PROGRAMS = [
    *(f"{version}, {shapes} shapes" for version in ("fsdp1", "fsdp2") for shapes in ("fixed", "varied")),
    "offloaded cache",
]
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "USE_HUB_KERNELS": "NO",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or an import could start CUDA before a fork
}


@pytest.fixture(scope="module")
def outcomes(run_python):
    device = {"collect": 1, "deadlock_ms": 100}
    done = run_python(Path(__file__).with_name("libraries"), *ALLOCATORS, env=ENVIRONMENT, **device)
    return json.loads(done.stdout)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_no_violation(program, allocator, outcomes):
    outcome = outcomes[allocator][program]
    assert "error" not in outcome, outcome["error"]
    seen = outcome["value"]
    assert seen["violations"] == 0, seen["first"]
    assert seen["overlapped"] == seen["uploads"] > 0
