"""What the out-of-memory error says of who holds the memory, and its advice."""

import ctypes
import gc
import inspect
import itertools
import pickle
import re
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from common import MIB, block, limit_memory
from pytest import raises
from runner import standard_error

import repage
from repage._diagnose import error_note, records, tensor_kinds
from repage._torch import adapter

# An allocator for a MemPool whose segments have addresses and nothing behind them, as in vLLM's sleep mode.
_SLEEPING_SOURCE = """
#include <stddef.h>
int cuMemAddressReserve(void**, size_t, size_t, void*, unsigned long long);
void* take(size_t size, int device, void* stream) {
  void* at = 0;
  cuMemAddressReserve(&at, size, 0, 0, 0);
  return at;
}
void give(void* at, size_t size, int device, void* stream) {}
"""


class _Pair(torch.Tensor):
    """Wraps two plain tensors, as a quantised one wraps its values and scales."""

    def __new__(cls, first, second):
        pair = cls._make_wrapper_subclass(cls, first.shape, device=first.device)
        pair.first, pair.second = first, second
        return pair

    def __tensor_flatten__(self):
        return ["first", "second"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        return cls(arguments[0].first, arguments[0].second)


def _error(size=2048 * MIB):
    with raises(torch.OutOfMemoryError) as caught:
        block(size)
    return caught.value


def _shown(error):
    return "".join(traceback.format_exception(error))


def _kinds(error):
    return {kind: size for size, kind in re.findall(r"^ +(\S+ \w+) +\d+%  ([\w ]+)", _shown(error), re.M)}


def _lines(error):
    return re.findall(r"^  (\S+ \w+) in (\d+) blocks? from (?:\S*/)?(.*)", str(error), re.M)


def _next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def _empty(mib):
    return torch.empty(mib * MIB // 4, device="cuda")


def a_traceback_breaks_live_memory_down():
    repage.install()
    model = torch.nn.Sequential(*(torch.nn.Embedding(MIB, 2, device="cuda") for _ in range(3)))
    model[1].weight = model[0].weight
    model[2].weight.requires_grad_(False)
    model.register_buffer("table", _empty(2))
    model[0].weight.grad = torch.empty_like(model[0].weight)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.step()
    _others = _empty(5), torch.nn.Linear(512, 512), torch.nn.Linear(512, 512, device="cuda:1")
    temporary = _empty(6)
    error = _error()
    del temporary  # as the failed operator's own are, before anything shows the error
    assert "What holds the 53.00 MiB live on GPU 0:" in _shown(error)
    assert _kinds(error) == {
        "parameters": "16.00 MiB",
        "gradients": "8.00 MiB",
        "optimizer state": "16.00 MiB",
        "module buffers": "2.00 MiB",
        "the rest": "11.00 MiB",
    }
    assert _kinds(pickle.loads(pickle.dumps(error))) == _kinds(error)


def the_breakdown_knows_views_wrappers_sparse_tensors_and_nested_state():
    repage.install()
    flat = _empty(8)
    views = [torch.nn.Parameter(part) for part in flat.chunk(4)]
    wrapped = torch.nn.Parameter(_Pair(_empty(2), _empty(2)))
    indices = torch.empty(1, MIB // 8, dtype=torch.long, device="cuda")
    values = torch.empty(MIB // 8, device="cuda")
    views[0].grad = torch.sparse_coo_tensor(indices, values, views[0].shape, check_invariants=False)
    optimizer = torch.optim.SGD.__new__(torch.optim.SGD)  # its __init__ imports for seconds
    optimizer.param_groups, optimizer.state = [{"params": [wrapped]}], {wrapped: {}}
    optimizer.state[wrapped]["history"] = [{"old": (_empty(3),)}, optimizer.state]
    _oddities = torch.nn.LazyLinear(3, device="cuda"), torch.nn.Module.__new__(torch.nn.Module)
    assert _kinds(_error()) == {
        "parameters": "12.00 MiB",
        "gradients": "1.50 MiB",
        "optimizer state": "3.00 MiB",
        "the rest": "0 bytes",
    }


def sleeping_memory_is_left_out_and_a_failed_wake_is_explained():
    repage.install()
    limit_memory(100 * MIB)
    torch.cuda.memory._record_memory_history(stacks="python")
    with repage.region("idle"):
        _asleep = torch.nn.Parameter(_empty(60))
    repage.sleep("idle")
    _awake = torch.nn.Parameter(_empty(50))
    with raises(torch.OutOfMemoryError) as caught:
        repage.wake("idle")
    assert "Not on the card: 60.00 MiB asleep." in str(caught.value)
    assert _kinds(caught.value)["parameters"] == "50.00 MiB"
    assert [line[:2] for line in _lines(caught.value)] == [("50.00 MiB", "1")]


def a_caught_error_searches_no_objects_and_decodes_no_stack():
    repage.install()
    torch.cuda.memory._record_memory_history()
    _kept = block(MIB)
    with (
        mock.patch.object(gc, "get_objects") as search,
        mock.patch("torch._C._cuda_memorySnapshot") as decode,
    ):
        error = _error()
        assert "out of memory" in str(error) and "out of memory" in repr(error) and len(_lines(error)) == 1
    assert not search.called and not decode.called


def logging_every_error_has_a_budget_but_an_uncaught_one_is_always_explained():
    repage.install()
    with mock.patch.object(error_note, "time", mock.Mock(monotonic=itertools.count(0, 0.25).__next__)):
        explained = [bool(_kinds(_error())) for _ in range(20)]
        assert explained == [True] * 5 + [False] * 15
        sys.last_value = _error()
        assert _kinds(sys.last_value)


def notes_work_as_ever_and_each_error_gets_its_own_figures():
    repage.install()
    error_note._SECONDS_AT_ONCE = float("inf")
    older, _kept = _error(), block(MIB)
    latest, made_up = _error(), torch.OutOfMemoryError("CUDA out of memory.")
    assert (_kinds(older)["the rest"], _kinds(latest)["the rest"]) == ("0 bytes", "1.00 MiB")
    assert not hasattr(made_up, "__notes__")
    for error in (latest, made_up):
        error.add_note("mine")
    assert made_up.__notes__ == ["mine"]
    assert _shown(latest).endswith("other tensors\nmine\n")


def a_breakdown_that_fails_leaves_the_error_whole():
    class Broken(torch.Tensor):
        def __tensor_flatten__(self):
            raise KeyError("broken")

    repage.install()
    _module = torch.nn.Module()
    _module.register_buffer("odd", _empty(1).as_subclass(Broken))
    assert re.search(r"(?s)Repage is .* short.*could not break live memory down: KeyError", _shown(_error()))


def the_breakdown_comes_at_exit_if_the_programs_excepthook_left_it_out():
    repage.install()
    sys.last_value = RuntimeError("the step failed")
    sys.last_value.__cause__ = _error()
    error_note.print_if_not_shown()
    error_note.print_if_not_shown()
    assert standard_error().count("What holds the 0 bytes live") == 1


def the_search_does_not_disturb_a_thread_that_builds_a_tuple():
    repage.install()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor() as pool:
        searching = pool.submit(lambda: [tensor_kinds.addresses_by_kind() for _ in range(3)])
        while not searching.done():
            tuple(number for number in range(1000))
    assert len(searching.result()) == 3


def with_history_the_error_sums_by_the_users_line():
    repage.install()
    _early = block(3 * MIB)
    assert not _lines(_error())
    torch.cuda.memory._record_memory_history(stacks="python")
    line = _next_line()
    _layer = torch.nn.Embedding(5 * MIB, 1, device="cuda")  # allocated deep inside torch
    leak = list(map(lambda _: torch.empty(MIB // 4, dtype=torch.uint8, device="cuda"), range(500)))  # noqa: C417
    del leak[400:]
    assert _lines(_error()) == [
        ("100.00 MiB", "400", f"holders.py:{line + 1} (<lambda>)"),
        ("20.00 MiB", "1", f"holders.py:{line} (with_history_the_error_sums_by_the_users_line)"),
        ("3.00 MiB", "1", "before the history began"),
    ]
    assert "oom" in [entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]]
    torch.cuda.memory._record_memory_history(None)
    assert not _lines(_error())
    torch.cuda.memory._record_memory_history(stacks="python")
    assert _lines(_error()) == [("123.00 MiB", "402", "before the history began")]


def a_librarys_blocks_count_for_the_line_that_called_it():
    repage.install()
    torch.cuda.memory._record_memory_history(stacks="python")
    library = {"torch": torch}
    source = (
        "def make(): return [\n torch.empty(1 << 20, device='cuda'),\n torch.empty(1 << 20, device='cuda')]"
    )
    exec(compile(source, "/lib/site-packages/models/big.py", "exec"), library)
    line = _next_line()
    _kept = library["make"]()
    ((size, blocks, place),) = _lines(_error())
    assert (size, blocks, place.split()[0]) == ("8.00 MiB", "2", f"holders.py:{line}")


def many_lines_and_the_backward_pass_are_summed_too():
    repage.install()
    weight = torch.empty(4 * MIB, device="cuda", requires_grad=True)
    torch.cuda.memory._record_memory_history(stacks="python")
    (weight * 2).sum().backward()
    source = "\n".join(f"_{mib} = torch.empty({mib} << 18, device='cuda')" for mib in range(7, 0, -1))
    exec(compile(source, "odd\udcff.py", "exec"), _kept := {"torch": torch})
    assert _lines(_error()) == [
        ("16.00 MiB", "1", "the backward pass, or another thread with no Python code"),
        *((f"{8 - line}.00 MiB", "1", f"odd\\udcff.py:{line} (<module>)") for line in range(1, 5)),
        ("6.00 MiB", "3", "other lines"),
        ("16.00 MiB", "1", "before the history began"),
    ]


def the_parts_add_up_beside_a_pool_that_its_owner_put_to_sleep():
    repage.install()
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "asleep.so"))
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(compiler, input=_SLEEPING_SOURCE, text=True, check=True)
        source = torch.cuda.memory.CUDAPluggableAllocator(library, "take", "give")
    pool = torch.cuda.MemPool(source.allocator())
    with torch.cuda.use_mem_pool(pool):
        _asleep = torch.nn.Parameter(_empty(512))
        _empty(64)
    with repage.plain_memory():
        _plain = _empty(32)
    _awake = torch.nn.Parameter(_empty(600))
    # What another library holds must not be taken for the pool's.
    assert ctypes.CDLL(None).cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(200 * MIB)) == 0
    error = _error(512 * MIB)
    assert (
        "whose 1.00 GiB are:\n"
        "  632.00 MiB live, 0 bytes waiting on other streams, 0 bytes held by graphs and pools,\n"
        "  0 bytes stranded in partly used pages, 0 bytes idle, 200.00 MiB used outside Repage, "
        "192.00 MiB free.\n"
        "Not on the card: 576.00 MiB that a pool's own allocator has put to sleep"
    ) in str(error)
    assert _kinds(error)["parameters"] == "600.00 MiB"


def advice_in_python_can_be_pasted():
    repage.install()
    torch.cuda.set_per_process_memory_fraction(0.1)
    for setting in ("", "headroom:950MiB"):
        repage.configure(setting)
        exec(re.search("run `(.*)`", str(_error(200 * MIB)))[1])
        block(200 * MIB)
        torch.cuda.empty_cache()
    assert '`import repage; repage.configure("spill:auto")`' in str(_error())


def a_long_record_is_bounded_and_keeps_its_spikes():
    repage.install()
    adapter.call("record_for_report")
    _kept = block(MIB)
    block(100 * MIB)
    intervals = set()
    while len(intervals) < 3:  # until the intervals have been merged twice more
        block(MIB)
        levels = records.levels(0)
        intervals.add(levels[0].end_nanoseconds if len(levels) > 1 else 0)
        assert len(levels) <= 1024
    assert max(level.live for level in levels) == 101 * MIB
    # Not each of them: an interval in which this thread did not run repeats the level after its allocation.
    assert min(level.least_live for level in levels[-10:]) == MIB
    assert sum(held.bytes for held in records.holders_at_peak(0)) == 101 * MIB
