"""install(), configure() and stats()."""

import _signal
import multiprocessing
import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from common import MIB, block, failure, holds, pattern
from pytest import raises

import repage
from repage import _simulator
from repage._torch import adapter


def installing_is_idempotent_and_does_not_start_cuda():
    repage.install()
    repage.install()
    assert torch.cuda.get_allocator_backend() == "repage"
    assert set(repage.stats().values()) == {0}
    assert adapter.stats_of_used_devices() == {}
    assert not torch.cuda.is_initialized() and _simulator.counters().primary_context_retains == 0
    kept = block(1000)
    repage.install()
    assert repage.stats()["live_bytes"] == 1024 == torch.cuda.memory_allocated()
    assert not _simulator.backing(kept.data_ptr()).plain


def too_late_says_what_to_do():
    kept = pattern(4096, 1).cuda()
    with raises(RuntimeError, match=r"too late.*before the first CUDA tensor.*repage run"):
        repage.install()
    assert torch.cuda.get_allocator_backend() == "native" and holds(kept.clone(), 1)


def calls_before_installing_say_so():
    for call in (repage.stats, repage.plain_memory().__enter__, lambda: repage.sleep("weights")):
        with raises(RuntimeError, match=r"Call repage.install\(\) first"):
            call()


def a_wrong_setting_fails_the_install():
    os.environ["REPAGE_CONF"] = "spil:1GiB"
    with raises(ValueError, match=r"spil.*spill"):
        repage.install()
    assert torch.cuda.get_allocator_backend() == "native"


def settings_apply_before_and_after_the_start():
    repage.configure("limit:32MiB")
    repage.install()
    assert failure(lambda: block(40 * MIB)) == ["OutOfMemoryError", True]
    repage.configure(" Limit : 64MiB ")
    block(40 * MIB)
    for wrong in ("limit:lots", "size:1", "limit:none\0spill:off", "\udcff"):
        with raises(ValueError):
            repage.configure(wrong)
    with raises(TypeError, match="string"):
        repage.configure({"limit": 1})
    assert failure(lambda: block(80 * MIB)) == ["OutOfMemoryError", True]


def stats_take_any_form_of_device():
    repage.install()
    kept = block(4 * MIB, "cuda:1")
    for device in (1, "cuda:1", kept.device):
        assert repage.stats(device)["live_bytes"] == 4 * MIB
    assert repage.stats()["live_bytes"] == repage.stats("cuda")["live_bytes"] == 0
    torch.cuda.set_device(1)
    assert repage.stats()["held_bytes"] == _simulator.device_bytes(1)
    assert list(adapter.stats_of_used_devices()) == [1]
    for wrong, error in ((2, ValueError), (-1, ValueError), ("cpu", ValueError), (1.0, TypeError)):
        with raises(error):
            repage.stats(wrong)


def stats_have_the_same_keys_in_the_same_order_for_used_and_unused_devices():
    repage.install()
    before_cuda = repage.stats(0)
    with repage.region('a "tag"'):
        _kept = block(4 * MIB)
    used, unused = repage.stats(0), repage.stats(1)
    assert list(before_cuda.items()) == list(unused.items()) == [(name, 0) for name in used]
    assert used["live_bytes"] == 4 * MIB and all(type(figure) is int for figure in used.values())


def an_unused_device_is_left_alone():
    repage.install()
    torch.cuda.set_device(1)
    block(4 * MIB)
    retained = _simulator.counters().primary_context_retains
    torch.cuda.memory._record_memory_history(context=None)
    torch.cuda.memory_stats(0)
    repage.stats(0)
    torch.cuda.reset_peak_memory_stats(0)
    torch.cuda.memory_snapshot()
    torch.cuda.empty_cache()
    assert _simulator.counters().primary_context_retains == retained


def a_forked_child_may_drop_tensors():
    repage.install()
    pool = torch.cuda.MemPool()
    kept = [pattern(4096, 1).cuda(), pool]
    del pool
    if (child := os.fork()) == 0:
        kept.clear()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0 and holds(kept[0], 1)


def _exit_with_whether_the_limit_holds():
    os._exit(0 if failure(lambda: block(200 * MIB)) == ["OutOfMemoryError", True] else 1)


def settings_reach_forked_and_spawned_children():
    repage.configure("limit:900MiB")
    repage.install()
    repage.configure("limit:100MiB")
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=_exit_with_whether_the_limit_holds)
        child.start()
        child.join()
        assert child.exitcode == 0, method


def _others_code():
    """What a library could wrap, by where it is found."""
    homes = (torch._C, torch.cuda, torch.cuda.memory, signal, _signal, ThreadPoolExecutor, threading.Thread)
    found = {(home, name): it for home in homes for name, it in vars(home).items() if callable(it)}
    found.pop((torch._C, "_cuda_cudaCachingAllocator_set_allocator_settings"), None)  # before torch 2.10
    hooks = len(sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks)
    caught = re.search("SigCgt.*", Path("/proc/self/status").read_text())[0]
    return found | {
        "hooks": hooks,
        "signals": caught,
        "config": set(multiprocessing.current_process()._config),
    }


def switching_it_on_wraps_nothing_and_a_region_only_while_it_is_open():
    threading.Thread(target=int).start()  # the C library catches a signal of its own from the first thread on
    before = _others_code()
    adapter.install(by_command=True)
    _kept = block(4 * MIB)
    with repage.region("outer"):
        with repage.plain_memory():
            pass
        assert ThreadPoolExecutor.submit is not before[ThreadPoolExecutor, "submit"]
    after = _others_code()
    assert [place for place in before if after[place] != before[place]] == []
