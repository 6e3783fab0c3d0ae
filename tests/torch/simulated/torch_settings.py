"""PyTorch's own allocator variables. They are set after install(), as scripts under `repage run` set them."""

import os
import re
import warnings

import torch
from common import MIB, block, failure, probe
from pytest import approx, raises
from runner import standard_error

import repage
from repage import _simulator

NCCL_HOOK = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"


def _start(**variables):
    repage.install()
    os.environ.update(variables)
    return block(4 * MIB)


def settings_that_are_not_needed_are_named_once():
    kept = _start(
        PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True, max_split_size_mb:128,backend:native,"
        "roundup_power2_divisions:[256:1,>:4],garbage_collection_threshold:0.6,pinned_num_register_threads:2"
    )
    block(5 * MIB + 512, "cuda:1")
    assert torch.cuda.max_memory_allocated(1) == 5 * MIB + 512
    assert not _simulator.backing(kept.data_ptr()).plain
    assert "expandable_segments" in torch.cuda.memory._snapshot()["allocator_settings"]
    assert [line for line in standard_error().splitlines() if line.startswith("repage")] == [
        "repage: not needed with Repage, and ignored in PYTORCH_CUDA_ALLOC_CONF: backend, "
        "expandable_segments, garbage_collection_threshold, max_split_size_mb, roundup_power2_divisions"
    ]


def settings_can_be_given_again_at_run_time():
    _start(PYTORCH_ALLOC_CONF="backend:native")
    for settings in ("backend:native", "expandable_segments:True", "expandable_segments:False"):
        torch.cuda.memory._set_allocator_settings(settings)
        block(4 * MIB)
    assert repage.stats()["allocations"] == 4
    assert "PYTORCH_ALLOC_CONF: backend" in standard_error()


def the_fraction_is_honoured_on_every_device():
    _start(PYTORCH_ALLOC_CONF="per_process_memory_fraction:0.125")
    limit = torch.cuda.mem_get_info()[1] // 8
    assert torch.cuda.get_per_process_memory_fraction(1) == approx(0.125)
    assert failure(lambda: block(limit, "cuda:1")) is None
    assert failure(lambda: block(limit + 2 * MIB, "cuda:1")) == ["OutOfMemoryError", True]
    assert "repage" not in standard_error()


def the_smaller_of_the_limit_and_the_fraction_holds():
    repage.install()
    total = torch.cuda.mem_get_info()[1]
    for limit, fraction in ((0.25, 0.5), (0.25, 1.0), (0.5, 0.25), (1.0, 0.25)):
        torch.cuda.set_per_process_memory_fraction(0.75)
        repage.configure(f"limit:{limit:%}")
        torch.cuda.set_per_process_memory_fraction(fraction)
        repage.configure(f"limit:{limit:%}" if limit > fraction else "")
        assert failure(lambda: block(total // 4)) is None
        assert failure(lambda: block(total // 4 + 2 * MIB)) == ["OutOfMemoryError", True]


def the_error_says_how_to_lift_whichever_binds():
    repage.install()
    for limit, fraction, changes in (("10%", 0.9, 1), ("90%", 0.1, 1), ("20%", 0.1, 2)):
        torch.cuda.empty_cache()
        repage.configure(f"limit:{limit}")
        torch.cuda.set_per_process_memory_fraction(fraction)
        with raises(torch.OutOfMemoryError) as error:
            block(500 * MIB)
        advice = re.findall("`(.*?)`", str(error.value))
        exec("\n".join(advice), {})
        assert len(advice) == changes and failure(lambda: block(500 * MIB)) is None


def a_wrong_fraction_is_named():
    with raises(ValueError, match="per_process_memory_fraction"):
        _start(PYTORCH_ALLOC_CONF="per_process_memory_fraction:half")


def no_caching_gives_each_block_its_own_allocation():
    kept = _start(PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert _simulator.backing(kept.data_ptr()).plain and _simulator.device_bytes() == 4 * MIB
    del kept
    assert _simulator.device_bytes() == 0
    assert failure(lambda: block(1 << 40), "CUDA out of memory. Tried to") == ["OutOfMemoryError", True]


def nothing_moves_when_nccl_registers_everything():
    kept = _start(**{NCCL_HOOK: "1"})
    assert probe().probe_track() == 0
    assert _simulator.backing(kept.data_ptr()).plain and NCCL_HOOK in standard_error()


def nccl_may_not_register_what_already_moves():
    _start()
    os.environ[NCCL_HOOK] = "true"
    assert probe().probe_track() == 1


def a_snapshot_does_not_call_expandable_segments_unsupported():
    _start(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert torch.cuda.memory._snapshot()["allocator_settings"]["expandable_segments"]
