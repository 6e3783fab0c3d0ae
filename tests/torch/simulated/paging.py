"""What the pager moves and what it leaves alone, in small jobs. paging_random.py checks the bytes."""

import contextlib
import copy
import ctypes
import gc
import io
import sys
import threading
import traceback
import warnings

import torch
import torch._dynamo  # optimizers import it, which is too slow to repeat in each fork
import torch.distributed as dist
from common import MIB, block, capture_copy, holds, pattern
from pytest import raises
from torch import nn
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import repage
from repage import _simulator

WIDTH = 1024  # so a weight has 4 MiB


def _start(card=64, spill="1GiB"):
    warnings.simplefilter("ignore", UserWarning)
    _simulator.replace_card(data=False)
    repage.install()
    repage.configure(f"limit:{card}MiB,spill:{spill},headroom:0")


def _model(layers=24, trained=False):
    layers = (nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(layers))
    return nn.Sequential(*(it for layer in layers for it in (layer, nn.GELU()))).requires_grad_(trained)


def _batch(rows=512):
    return torch.ones(rows, WIDTH, device="cuda")


def _address(tensor):
    """As text: data_ptr() would keep the tensor where it is, and so would a number that the survey finds."""
    return hex(torch._C._data_address(tensor))


def _is_on_host(tensor):
    return _simulator.backing(torch._C._data_address(tensor)).device < 0


class _Products(TorchDispatchMode):
    on_host = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "mm." in function.__name__:
            self.on_host += any(map(_is_on_host, args))
        return function(*args, **(kwargs or {}))


def _counts():
    return {**repage.paging_stats(), **repage.stats(), "host_pages": _simulator.counters().peak_host_bytes}


def _warm(step, steps=6):
    """Returns by how much each count grows in a warm step."""
    for _ in range(steps):
        step()
    before = _counts()
    step()
    return {name: value - before[name] for name, value in _counts().items()}


def _assert_foreseen(step, steps=6):
    grown = _warm(step, steps)
    unwanted = ("late_bytes", "unforeseen_bytes", "device_waits", "host_pages", "plans", "starts")
    assert grown["to_card_bytes"] and not any(grown[it] for it in unwanted), grown
    return grown


def _assert_settled(step):
    """For a step whose calls are too short to hide their copies, some of which are therefore late."""
    _warm(step)
    before = _counts()
    _warm(step, 4)
    assert all(_counts()[it] == before[it] for it in ("unforeseen_bytes", "plans", "starts")), before


def _moves(tensor, step):
    """Whether it is ever on the host, or anywhere else than it was."""
    was, seen = _address(tensor), set()
    hook = nn.modules.module.register_module_forward_hook(lambda *_: seen.add(_address(tensor)) and None)
    _warm(step, 4)
    hook.remove()
    return seen != {was}


def a_job_that_fits_is_never_watched():
    _start(card=200)
    model = _model()
    _warm(lambda: model(_batch()))
    assert not any(repage.paging_stats().values()) and not torch._C._is_cow_tensor(model[0].weight)


def frozen_weights_cross_once_and_only_the_shortfall_does():
    _start()
    model = _model()
    grown = _assert_foreseen(lambda: model(_batch()))
    assert grown["to_host_bytes"] == 0 and 36 * MIB <= grown["to_card_bytes"] <= 56 * MIB, grown
    assert repage.paging_stats()["paged_constant_bytes"] == grown["to_card_bytes"]


def an_embedding_that_is_only_read_counts_as_frozen():
    _start()
    model = nn.Sequential(nn.Embedding(4096, WIDTH, device="cuda"), _model()).requires_grad_(False)
    _warm(lambda: model(torch.zeros(512, dtype=torch.long, device="cuda")))
    assert _is_on_host(model[0].weight) and repage.paging_stats()["paged_rewritten_bytes"] == 0


def the_hosts_copies_do_not_count_as_allocated():
    _start()
    model = _model()
    _warm(lambda: model(_batch()))
    workspaces = torch.cuda.memory_allocated() - 96 * MIB
    assert 0 <= workspaces < 10 * MIB and torch.cuda.max_memory_allocated() <= 102 * MIB + workspaces


def no_product_reads_the_host_after_the_first_layers():
    _start()
    model = _model()
    with _Products() as products:
        model(_batch())
    assert products.on_host <= 2


def saved_activations_leave_and_autograd_keeps_its_checks():
    _start(card=100)
    model = _model(8)
    _assert_settled(lambda: model(_batch(4096).requires_grad_()).sum().backward())
    assert repage.paging_stats()["paged_passing_bytes"] >= 32 * MIB
    hidden = model[:3](_batch(4096).requires_grad_())
    loss = model[3:](hidden).sum()
    hidden.add_(1)
    with raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert torch.func.grad(lambda x: model(x).sum())(_batch()).shape == (512, WIDTH)


def checkpointing_autocast_and_accumulation_are_foreseen():
    _start(card=100)
    model = _model()
    trained = nn.Linear(WIDTH, WIDTH, device="cuda")
    optimizer = torch.optim.AdamW(trained.parameters(), fused=True)

    def step():
        for _ in range(2):
            with torch.autocast("cuda", torch.bfloat16):
                x = trained(_batch())
                for start in range(0, len(model), 4):
                    x = checkpoint(model[start : start + 4], x, use_reentrant=False)
            x.sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    grown = _warm(step, 12)
    assert grown["to_card_bytes"] > 8 * grown["late_bytes"] and not grown["unforeseen_bytes"], grown


def an_evaluation_and_shorter_batches_need_no_product_on_the_host():
    _start(card=100)
    model = _model(16)
    _warm(lambda: model(_batch(1024).requires_grad_()).sum().backward())
    with _Products() as products:
        for rows in (200, 1024, 0, 600, 0, 0, 1024):
            model[: 32 if rows != 600 else 20](
                _batch(rows or 512).requires_grad_(bool(rows))
            ).sum().requires_grad_().backward()
    assert products.on_host == 0 and repage.paging_stats()["starts"] == 1


def paging_stops_when_room_returns_and_starts_again():
    _start(card=140)
    model = _model()
    for starts in (1, 2):
        _warm(lambda: model(_batch(6144)))
        assert repage.paging_stats()["is_paging"] and any(map(_is_on_host, model.parameters()))
        _warm(lambda: model(_batch(8)), 24)
        assert (repage.paging_stats()["is_paging"], repage.paging_stats()["starts"]) == (0, starts)
        assert repage.stats()["spilled_bytes"] == 0 and not torch._C._is_cow_tensor(model[0].weight)


def paging_stops_when_spill_is_switched_off():
    _start()
    model = _model()
    _warm(lambda: model(_batch()))
    repage.configure("spill:off,limit:200MiB")
    assert not repage.paging_stats()["is_paging"] and not any(map(_is_on_host, model.parameters()))


def the_host_needs_little_more_than_the_shortfall():
    _start(spill="60MiB")
    model = _model()
    _warm(lambda: model(_batch()))
    with _Products() as products:
        model(_batch())
    assert products.on_host == 0 and repage.stats()["failed_requests"] == 0


def nothing_leaves_under_no_spill():
    _start()
    model = _model()
    _warm(lambda: model(_batch()))
    with repage.no_spill(), raises(torch.OutOfMemoryError):
        block(40 * MIB)
    assert not _is_on_host(block(40 * MIB))


def _stays(hold, early):
    """`hold` gets a weight, before the paging or during it, and returns whatever it keeps."""
    _start(card=48)
    model = _model(4)
    weight = model[2].weight
    kept = hold(weight) if early else None
    model.extend(_model(20))
    if not early:
        _warm(lambda: model(_batch()), 3)
        kept = hold(weight)
    was = _address(weight)
    for _ in range(6):
        model(_batch(3072))  # everything else has to leave for this
        assert _address(weight) == was
    del kept
    return repage.paging_stats()


def a_weight_stays_if_a_variable_kept_its_address():
    assert _stays(lambda it: it.data_ptr() + 64, early=True)["stayed_address_taken_bytes"] == 4 * MIB


def a_weight_stays_if_a_frozen_object_kept_its_address():
    def hold(weight):
        kept = {"table": [ctypes.c_void_p(weight.data_ptr())]}
        gc.freeze()
        return kept

    assert _stays(hold, early=True)["stayed_address_taken_bytes"] == 4 * MIB


def a_weight_stays_if_dlpack_exported_it():
    assert _stays(lambda it: it.detach().__dlpack__(), early=True)["stayed_other_holders_bytes"] == 4 * MIB


def a_weight_stays_if_its_address_is_taken_later():
    assert _stays(lambda it: it.data_ptr() and None, early=False)["stayed_address_taken_bytes"] == 4 * MIB


def a_weight_stays_if_two_streams_read_it():
    def hold(weight):
        with torch.cuda.stream(torch.cuda.Stream()):
            weight[:8].clone()
        weight[:8].clone()

    assert _stays(hold, early=False)["stayed_several_streams_bytes"] == 4 * MIB


def a_weight_stays_if_a_collective_has_it():
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    assert _stays(dist.all_reduce, early=False)["stayed_collective_bytes"] == 4 * MIB


def a_weight_stays_if_an_operator_registers_it():
    @torch.library.custom_op("paging::register", mutates_args=())
    def register(weight: torch.Tensor) -> int:
        return weight.data_ptr() % 2

    assert _stays(register, early=False)["stayed_address_taken_bytes"] == 4 * MIB


def a_weight_stays_while_a_later_graph_exists():
    figures = _stays(lambda it: capture_copy(it.view(-1)[:128]), early=False)
    assert figures["stayed_special_memory_bytes"] >= 4 * MIB


def a_weight_that_no_operator_uses_stays():
    _start(card=48)
    quantised = _model(1)
    model = _model()
    assert not _moves(quantised[0].weight, lambda: model(_batch(3072)))
    assert _moves(model[0].weight, lambda: model(_batch(3072)))


def a_librarys_operator_gets_its_weight_on_the_card():
    on_host = []

    @torch.library.custom_op("paging::dequantise", mutates_args=())
    def dequantise(packed: torch.Tensor) -> torch.Tensor:
        on_host.append(_simulator.backing(packed.data_ptr()).device < 0)
        return torch.empty_like(packed)

    _start()
    model = _model()
    _warm(lambda: any((_batch() @ dequantise(it)) is None for it in model.parameters()))
    assert not any(on_host[-24:]) and repage.paging_stats()["step_late_bytes"] == 0


def a_buffer_stays_that_a_library_keeps_inside_another_operator():
    kept = []

    def with_workspace(x):
        kept.append(torch.empty(4 * MIB, dtype=torch.uint8, device="cuda"))
        kept.append(hex(kept[0].data_ptr()))
        return torch.empty_like(x)

    library, overrides = torch.library.Library("paging", "DEF"), torch.library.Library("aten", "IMPL")
    library.define("with_workspace(Tensor x) -> Tensor")
    library.impl("with_workspace", with_workspace, "CUDA")
    _start()
    overrides.impl("sinc", torch.ops.paging.with_workspace, "CUDA")
    model = _model()
    model(_batch()).sinc()
    _warm(lambda: model(_batch(3072)))
    assert _address(kept[0]) == kept[1]


def a_weight_that_stays_on_the_host_is_lent_to_products():
    _start()
    model = _model()
    addresses = [it.data_ptr() for it in model.parameters()]
    _warm(lambda: model(_batch()), 2)
    del model[:8]  # this leaves room for the loans
    with _Products() as products:
        model(_batch())
    assert products.on_host == 0 and [it.data_ptr() for it in model.parameters()] == addresses[4:]


def weights_move_again_after_a_checkpoint():
    _start()
    model = _model()
    _warm(lambda: model(_batch()))
    torch.save(model.state_dict(), io.BytesIO())
    _assert_foreseen(lambda: model(_batch()))
    assert repage.paging_stats()["stayed_address_taken_bytes"] == 0


def the_plan_settles_under_ddp():
    _start(card=150)
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(_model(1, trained=True), _model()), init_sync=False
    )

    def reduce(_, bucket):
        """The fake group's own future has no value."""
        dist.all_reduce(bucket.buffer())
        future = torch.futures.Future()
        future.set_result(bucket.buffer())
        return future

    model.register_comm_hook(None, reduce)
    _assert_settled(lambda: model(_batch()).sum().backward())


def threads_share_a_model():
    _start()
    model = _model()
    threads = [threading.Thread(target=_warm, args=[lambda: model(_batch())]) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    grown = _warm(lambda: model(_batch()), steps=20)  # its plan may come from the threads' mixed calls
    assert grown["unforeseen_bytes"] == 0 and 4 * grown["late_bytes"] < grown["to_card_bytes"], grown


def a_paged_storage_behaves_as_any_other():
    tensors = _paged_bytes(12)
    assert sum(map(_is_on_host, tensors)) >= 4
    torch.utils.swap_tensors(tensors[0], tensors[1])
    tensors[2].resize_(6 * MIB).resize_(4 * MIB)
    lazy, deep, exported = tensors[3]._lazy_clone(), copy.deepcopy(tensors[4]), torch.from_dlpack(tensors[5])
    tensors[3].copy_(pattern(4 * MIB, 30))
    tensors[6].untyped_storage().resize_(0)
    tensors[7].record_stream(torch.cuda.Stream())
    for _ in range(3):
        block(20 * MIB).zero_()
        assert all(
            map(holds, [*tensors[:6], lazy, deep, exported, tensors[7]], [1, 0, 2, 30, 4, 5, 3, 4, 5, 7])
        )
    del tensors, lazy, deep, exported
    torch.cuda.synchronize()
    assert torch.cuda.memory_allocated() == 0 == repage.stats()["live_blocks"]


def _paged_bytes(count):
    """Tensors of known bytes, made while the pager runs."""
    warnings.simplefilter("ignore", UserWarning)
    repage.install()
    repage.configure("limit:32MiB,spill:1GiB,headroom:0")
    block(40 * MIB)
    return [pattern(4 * MIB, seed).cuda() for seed in range(count)]


def a_copy_that_fails_loses_nothing():
    tensors = _paged_bytes(6)
    for call in ("cuStreamCreate", "cuEventCreate", "cuEventRecord", "cuStreamWaitEvent"):
        for nth in (1, 2):
            _simulator.fail(call, nth)
            with contextlib.suppress(RuntimeError):
                block(24 * MIB)
            _simulator.clear_faults()
            block(24 * MIB)
            assert all(map(holds, tensors, range(6))), (call, nth)
            for seed, tensor in enumerate(tensors):
                tensor.copy_(pattern(4 * MIB, seed))


def another_stream_may_read_what_was_offloaded_just_after_it_left():
    tensors = _paged_bytes(6)
    _simulator.set_schedule("manual")
    _batch = block(28 * MIB)
    repage.offload(tensors)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert all(map(holds, tensors, range(6)))


def a_weight_stays_if_another_stream_reads_it_after_a_checkpoint():
    def hold(weight):
        torch.save(weight, io.BytesIO())
        with torch.cuda.stream(torch.cuda.Stream()):
            weight[:8].clone()

    assert _stays(hold, early=False)["stayed_address_taken_bytes"] == 4 * MIB


def a_product_writes_in_place_to_what_stays_on_the_host():
    _start()
    model = _model()
    _warm(lambda: model(_batch()), 2)
    flat = torch.zeros(2, WIDTH, WIDTH, device="cuda")
    repage.offload(flat)
    side = torch.cuda.Stream()
    _simulator.set_schedule("manual")
    with torch.cuda.stream(side):
        flat[0].copy_(torch.empty(WIDTH, WIDTH, pin_memory=True), non_blocking=True)
    flat[1].addmm_(_batch(WIDTH), _batch(WIDTH))
    torch.cuda.synchronize()
    assert _is_on_host(flat) and not _simulator.violations()


def a_job_may_run_on_another_stream_than_it_was_loaded_on():
    _start()
    model, side = _model(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        _assert_foreseen(lambda: model(_batch()), steps=10)
    _assert_foreseen(lambda: model(_batch()), steps=10)


def weights_move_beside_a_state_dict():
    _start()
    model = _model(8)
    _kept = model.state_dict()
    model.extend(_model(16))
    _assert_foreseen(lambda: model(_batch()))
    assert _moves(model[0].weight, lambda: model(_batch(3072)))


def weights_that_were_loaded_straight_to_the_card_move():
    _start()
    file = io.BytesIO()
    torch.save({f"{2 * it}.weight": torch.empty(WIDTH, WIDTH) for it in range(24)}, file)
    with torch.device("meta"):
        model = nn.Sequential(
            *(it for _ in range(24) for it in (nn.Linear(WIDTH, WIDTH, bias=False), nn.GELU()))
        )
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"), assign=True)
    _assert_foreseen(torch.no_grad()(lambda: model(_batch())))


def a_smaller_batch_sends_less_to_the_host():
    _start(card=200)
    model = _model(16)

    def sent(rows):
        before = repage.paging_stats()["to_host_bytes"]
        model(_batch(rows).requires_grad_()).sum().backward()
        return repage.paging_stats()["to_host_bytes"] - before

    *_, large, small = map(sent, [4096] * 4 + [4096, 1024] * 4)
    assert small == 0 and large > 64 * MIB, (small, large)


def a_wake_gets_back_the_room_that_the_pager_filled():
    _start(card=100)
    with repage.region("cache"):
        _cache = block(40 * MIB)
    model = _model()
    _warm(lambda: model(_batch()))
    repage.sleep("cache")
    _warm(lambda: model(_batch()))
    repage.wake("cache")
    assert repage.stats()["sleeping_bytes"] == 0
    _assert_settled(lambda: model(_batch()))


def old_state_stays_once_its_address_is_taken():
    _start(card=260)
    model = _model(12, trained=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(rows=2048):
        model(_batch(rows)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step(8)
    _warm(step)
    state = [it["exp_avg"] for it in optimizer.state.values()]
    addresses = [hex(it.data_ptr()) for it in state]
    _warm(step)
    assert repage.paging_stats()["is_paging"] and list(map(_address, state)) == addresses


def showing_an_error_holds_no_weight_back():
    _start()
    model = _model()
    _warm(lambda: model(_batch()))
    with raises(torch.OutOfMemoryError) as caught:
        block(200 << 30)
    assert "parameters" in "".join(traceback.format_exception(caught.value))
    _assert_foreseen(lambda: model(_batch()), steps=20)


def the_search_for_addresses_leaves_variables_alone():
    _start()
    done, counts = threading.Event(), []

    def trace(*_):
        done.wait(0.001)
        return trace

    def count():
        number = 0
        while not done.is_set():
            number += 1
        counts.append(number)

    threading.settrace(trace)
    thread = threading.Thread(target=count)
    thread.start()
    threading.settrace(None)
    exec("added = 1")
    _model()(_batch())
    done.set()
    thread.join()
    assert counts and (sys.version_info >= (3, 13) or eval("added") == 1)
