"""What goes to the host, and when it comes home. The `offload` checks show that its bytes survive."""

import gc
import io
import itertools
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
import torch._dynamo  # optimizers import it, which is too slow to repeat in each fork
import torch.distributed as dist
from common import MIB, block, capture_copy, holds, pattern
from pytest import raises, warns
from torch.testing._internal.distributed.fake_pg import FakeStore

import repage
from repage import _simulator

PAGE = 2 * MIB


def _start(settings="limit:100MiB,spill:1GiB,headroom:0"):
    repage.install()
    repage.configure(settings)
    _simulator.set_schedule("late")


def _on_host(*tensors):
    pages = (torch._C._data_address(it) + offset for it in tensors for offset in range(0, it.nbytes, PAGE))
    return sum(PAGE for page in pages if _simulator.backing(page).device < 0)


def _adam(kind=torch.optim.AdamW, **options):
    """16 MiB of weights, as much of gradients, and 32 MiB of state: room for a batch of 34."""
    weights = [torch.empty(MIB, device="cuda", requires_grad=True) for _ in range(4)]
    for weight in weights:
        weight.grad = torch.empty_like(weight)
    return kind(weights, **options)


def _state(optimizer):
    return [it for entries in optimizer.state.values() for it in entries.values() if it.dim()]


def _steps(optimizers, *batches):
    """Returns how much of each batch was on the host, in MiB."""
    spilled = []
    for batch in batches:
        spilled.append(_on_host(block(batch * MIB)) // MIB)
        for optimizer in optimizers:
            optimizer.step()
    return spilled


def _away_during(batch, *optimizers):
    _batch = block(batch * MIB)
    return sum(
        _on_host(*(it.to_local() if hasattr(it, "to_local") else it for it in _state(each)))
        for each in optimizers
    )


def _only_as_much_as_needed(**options):
    _start()
    optimizer = _adam(**options)
    assert _steps([optimizer], 10, 10) == [0, 0] and repage.stats()["peak_spilled_bytes"] == 0
    first, *later = _steps([optimizer], *[44] * 12)
    assert first >= 8 and not any(later) and 8 * MIB <= _away_during(44, optimizer) <= 24 * MIB
    _steps([optimizer], *[10] * 8)
    assert _on_host(*_state(optimizer)) == 0 and repage.stats()["failed_requests"] == 0


def foreach_state_leaves_and_comes_home():
    _only_as_much_as_needed()


def fused_state_leaves_and_comes_home():
    _only_as_much_as_needed(fused=True, capturable=True)


def the_state_of_every_optimizer_in_torch_leaves():
    _start()
    kinds = {it for it in vars(torch.optim).values() if isinstance(it, type)}
    for kind in kinds - {torch.optim.Optimizer, torch.optim.LBFGS}:  # a step of LBFGS needs values
        weight = torch.empty(8, 8, device="cuda", requires_grad=True)
        optimizer = kind([weight], lr=0.1)
        optimizer.state[weight]["large"] = block(32 * MIB)  # with no gradient, a step leaves this alone
        assert _steps([optimizer], 80, 80, 80)[-1] == 0, kind
        optimizer.state.clear()


def a_rare_large_batch_soon_finds_the_state_gone():
    _start()
    spilled = _steps([_adam(fused=True)], *[10, 10, 10, 10, 10, 10, 44] * 6)
    assert spilled[6] > 0 and not any(spilled[-21:])


def two_optimizers_share_what_has_to_leave():
    _start("limit:164MiB,spill:1GiB,headroom:0")
    optimizers = [_adam(fused=True), _adam(fused=True)]
    assert _steps(optimizers, 10, 76, 76, 76)[-2:] == [0, 0]
    assert 40 * MIB <= _away_during(76, *optimizers) <= 64 * MIB


def a_checkpoint_restores_state_that_was_on_the_host():
    _start()
    optimizer, saved = _adam(fused=True), io.BytesIO()
    _steps([optimizer], 10)
    for seed, tensor in enumerate(_state(optimizer)):
        tensor.view(torch.uint8).copy_(pattern(tensor.nbytes, seed))
    held = optimizer.state_dict()
    assert _steps([optimizer], 44, 44)[-1] == 0
    torch.save(held, saved)
    del held
    optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), map_location="cpu"))
    assert _steps([optimizer], 44, 44)[-1] == 0
    assert all(holds(it.view(torch.uint8), seed) for seed, it in enumerate(_state(optimizer)))


def sharded_state_leaves_too():
    from torch.distributed.fsdp import fully_shard

    _start()
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 2048, bias=False, device="cuda") for _ in range(4)))
    fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cuda", (2,)))
    for weight in model.parameters():
        weight.grad = torch.empty_like(weight)
    optimizer = torch.optim.AdamW(model.parameters())
    assert _steps([optimizer], 10, 44, 44)[-1] == 0
    assert _away_during(44, optimizer) >= 8 * MIB
    assert repage.offload(model) == 32 * MIB


def state_whose_address_is_known_elsewhere_stays():
    _start()
    optimizer = _adam(fused=True)
    _steps([optimizer], 10)
    shared, exported, recorded, wrapped, *_ = state = _state(optimizer)
    addresses = [torch._C._data_address(it) ^ 1 << 62 for it in state]  # the survey would find the numbers
    shared.untyped_storage()._share_cuda_()
    _capsule = torch.utils.dlpack.to_dlpack(exported)
    _alias = _array(wrapped)
    recorded.record_stream(torch.cuda.Stream())
    _steps([optimizer], 48)
    _batch = block(48 * MIB)
    moved = [torch._C._data_address(it) ^ 1 << 62 != was for it, was in zip(state, addresses, strict=True)]
    assert moved == [False] * 4 + [True] * 4


def state_stays_while_a_later_graph_exists():
    _start()
    source = block(512)
    _earlier = capture_copy(source)
    optimizer = _adam(fused=True)
    _steps([optimizer], 10)
    later = capture_copy(source)
    assert _steps([optimizer], 44, 44)[-1] > 0 and _on_host(*_state(optimizer)) == 0
    with warns(RuntimeWarning, match="left 32.00 MiB alone"):
        assert repage.offload(optimizer) == 0
    del later
    assert _steps([optimizer], *[44] * 12)[-1] == 0


def state_that_a_graph_met_under_another_optimizer_stays():
    _start()
    first = _adam(fused=True, capturable=True)
    first.step()
    _graph = capture_copy(_state(first)[0].view(torch.uint8)[:512])[0]
    second = torch.optim.AdamW(first.param_groups[0]["params"], fused=True, capturable=True)
    second.step()
    second.load_state_dict(first.state_dict())
    assert _steps([second], 44, 44)[-1] > 0 and _on_host(*_state(second)) == 0


def offload_moves_what_is_younger_than_every_graph():
    _start()
    older, elsewhere = block(4 * MIB), block(2 * MIB).to("cuda:1")
    with repage.region("generator"):
        graph, _result = capture_copy(block(512))
    repage.sleep("generator")
    younger = block(8 * MIB)
    with warns(RuntimeWarning, match="left 6.00 MiB alone"):
        assert repage.offload(older, elsewhere, younger) == 8 * MIB
    assert repage.reload(younger) == 8 * MIB
    repage.wake("generator")
    del graph
    assert repage.offload(older, elsewhere) == 6 * MIB


def _array(tensor):
    """Loads another library, and makes its array as `cupy.asarray` does."""

    class Array(SimpleNamespace):
        @property
        def __cuda_array_interface__(self):
            return self.interface

    return Array(interface=tensor.__cuda_array_interface__, owner=tensor)


def offload_leaves_what_another_library_holds():
    _start()
    for export in (
        torch.from_dlpack,
        torch.utils.dlpack.to_dlpack,
        lambda it: it[512:].__dlpack__(),
        lambda it: _array(it[512:]),
        lambda it: torch.as_tensor(SimpleNamespace(__cuda_array_interface__=it.__cuda_array_interface__)),
    ):
        layer = torch.nn.Linear(1024, 1024, bias=False, device="cuda")
        layer.weight.grad = torch.empty_like(layer.weight)
        for move in (repage.offload, repage.reload):
            for held, other in itertools.permutations([layer.weight, layer.weight.grad]):
                repage.reload(layer) if move is repage.offload else repage.offload(layer)
                alias, address = export(held.detach()), held.data_ptr()
                with warns(RuntimeWarning, match="left 4.00 MiB alone"):
                    assert move(layer) == other.nbytes and held.data_ptr() == address
                del alias
                assert move(layer) == held.nbytes


def offload_tells_a_weights_export_from_its_old_graph():
    _start()
    layer = torch.nn.Linear(1024, 1024, bias=False, device="cuda")
    capsule = torch.utils.dlpack.to_dlpack(layer.weight)
    with warns(RuntimeWarning, match="left 4.00 MiB alone"):
        assert repage.offload(layer) == 0
    del capsule
    loss = layer(torch.empty(1, 1024, device="cuda")).sum()
    loss.backward()
    layer.requires_grad_(False).zero_grad()
    with torch.inference_mode():
        assert repage.offload(layer) == 4 * MIB and not layer.weight.requires_grad
    _capsule = layer.weight.__dlpack__()
    with warns(RuntimeWarning, match="left 4.00 MiB alone"):
        assert repage.reload(layer) == 0


def tensors_move_after_gc_freeze_unless_it_may_hide_an_array():
    _start()
    optimizer, tensor = _adam(fused=True), block(4 * MIB)
    _steps([optimizer], 10)
    gc.freeze()
    assert _steps([optimizer], 44, 44)[-1] == 0 and repage.offload(tensor) == 4 * MIB
    _hidden = _array(tensor)
    gc.freeze()
    with warns(RuntimeWarning, match="left 4.00 MiB alone"):
        assert repage.reload(tensor) == 0


def offload_moves_what_only_pytorch_holds():
    _start()
    dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    layer = torch.nn.Linear(1024, 1024, bias=False, device="cuda")
    loss = layer(torch.empty(1, 1024, device="cuda")).sum()
    loss.backward()
    _wrapped = torch.nn.parallel.DistributedDataParallel(layer, init_sync=False)
    _views = layer.state_dict(), layer.weight.grad[3:], layer.weight.t()
    frozen = torch.nn.Linear(1024, 1024, bias=False, device="cuda").requires_grad_(False)
    if hasattr(torch.jit, "script"):  # torch 2.16 has none
        frozen = torch.jit.script(frozen)
    assert repage.offload(layer, frozen) == 12 * MIB


def offload_moves_a_flat_parameter_before_its_first_step():
    from torch.distributed.fsdp import FullyShardedDataParallel

    _start()
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    model = FullyShardedDataParallel(torch.nn.Linear(1024, 2048, bias=False, device="cuda"), device_id=0)
    assert repage.offload(model) == 4 * MIB


def a_moved_block_keeps_its_stack_and_source_line():
    def make():
        return block(4 * MIB)

    _start("limit:100MiB")
    torch.cuda.memory._record_memory_history(stacks="python")
    tensor = make()
    for move in (repage.offload, repage.reload):
        assert move(tensor) == 4 * MIB
        blocks = [it for segment in torch.cuda.memory_snapshot() for it in segment["blocks"]]
        (live,) = [it for it in blocks if it["state"] == "active_allocated"]
        assert "make" in [frame["name"] for frame in live["frames"]]
    with raises(torch.OutOfMemoryError, match=r"4\.00 MiB.* \(make\)"):
        block(200 * MIB)


def state_is_home_again_on_a_large_card():
    _start("limit:1GiB,spill:4GiB,headroom:12MiB")
    weights = [torch.empty((8 << 20) + 4104, device="cuda", requires_grad=True) for _ in range(4)]
    for weight in weights:
        weight.grad = torch.empty_like(weight)
    optimizer = torch.optim.AdamW(weights)
    assert _steps([optimizer], 16, 576, 576)[-1] == 0 < _away_during(576, optimizer)
    _steps([optimizer], *[16] * 12)
    assert repage.stats()["spilled_bytes"] == 0


def a_captured_step_replays_after_other_steps():
    _start()
    optimizer, graph = _adam(fused=True, capturable=True), torch.cuda.CUDAGraph()
    _steps([optimizer], 10)
    with torch.cuda.graph(graph):
        optimizer.step()
    _steps([optimizer], 44, 44)
    graph.replay()
    assert _on_host(*_state(optimizer)) == 0


def an_unknown_optimizer_moves_only_on_request():
    class Unknown(torch.optim.Optimizer):
        def __init__(self, weights):
            super().__init__(weights, {})
            self.flat = torch.empty(8 * MIB, device="cuda")
            for weight, part in zip(weights, self.flat.chunk(4), strict=True):
                self.state[weight]["part"] = part

        def step(self):
            pass

    _start()
    optimizer = _adam(Unknown)
    assert _steps([optimizer], 44, 44)[-1] > 0
    assert repage.offload(optimizer) == 32 * MIB == _on_host(*_state(optimizer))


def unusual_optimizers_step_and_their_state_leaves():
    class Unhashable(torch.optim.AdamW):
        def __eq__(self, other):
            return self is other

    class Wrapper(torch.optim.AdamW):
        def __init__(self, inner):
            self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks = {}, {}
            self.inner = inner
            self._patch_step_function()

        def step(self):
            self.inner.step()

    _start()
    optimizer = _adam(Unhashable)
    optimizer.step()
    (group,) = optimizer.param_groups
    group["cycle"] = optimizer.state[group["params"][0]]
    group["cycle"]["group"] = group
    assert _steps([Wrapper(optimizer)], 10, 60, 60)[-1] == 0


def state_leaves_beside_some_that_cannot_be_inspected():
    _start()
    optimizer = _adam()
    optimizer.step()
    torch.vmap(lambda row: optimizer.state["extra"].setdefault("has no storage", row))(block(512))
    assert _steps([optimizer], 10, 44, 44)[-1] == 0


def offload_finds_modules_and_optimizers_in_mappings():
    _start()
    optimizer, model = _adam(), torch.nn.Linear(1024, 1024, bias=False, device="cuda")
    optimizer.step()
    assert repage.offload({"model": model, "epoch": 3, "others": [optimizer, "name", None]}) == 36 * MIB
    assert repage.reload(optimizer.state_dict()) == 32 * MIB


def what_was_offloaded_stays_until_it_is_reloaded():
    _start()
    optimizer = _adam(fused=True)
    _steps([optimizer], 10)
    repage.offload(optimizer)
    _steps([optimizer], *[10] * 5)
    assert _on_host(*_state(optimizer)) == 32 * MIB
    obstacle = block(50 * MIB)
    with warns(RuntimeWarning, match="left 16.00 MiB on the host"):
        assert repage.reload(optimizer) // MIB == 16
    del obstacle
    assert repage.reload(optimizer) // MIB == 16
    assert _on_host(*_state(optimizer)) == 0 == torch.cuda.memory_stats()["num_ooms"]


def offload_says_what_it_leaves():
    _start("spill:8MiB")
    with repage.region("asleep"):
        asleep = block(4 * MIB)
    repage.sleep("asleep")
    with warns(RuntimeWarning) as said:
        assert repage.offload({"a": block(6 * MIB), "b": block(10 * MIB)}, asleep, torch.empty(9)) == 6 * MIB
    assert [re.search(r"left (\d+).00 MiB (\w+)", str(it.message)).groups() for it in said] == [
        ("4", "alone"),
        ("10", "on"),
    ]
    assert {it.filename for it in said} == {__file__}
    with raises(TypeError, match="not 'model'"):
        repage.offload("model")


def no_spill_holds_on_every_thread_and_nests():
    _start()
    with repage.no_spill(), ThreadPoolExecutor(1) as thread:
        with raises(torch.OutOfMemoryError), repage.no_spill():
            block(120 * MIB)
        with raises(torch.OutOfMemoryError):
            thread.submit(block, 120 * MIB).result()
    assert repage.stats()["peak_spilled_bytes"] == 0 < _on_host(block(120 * MIB))


def the_first_spill_warns_and_idle_host_pages_are_not_reserved():
    _start()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            block(120 * MIB)
    assert [str(it.message)[:39] for it in said] == ["repage: GPU 0 is full, so 120.00 MiB we"]
    stats = torch.cuda.memory_stats()
    assert (stats["spilled_bytes.all.peak"], stats["spilled_bytes.all.current"]) == (120 * MIB, 0)
    assert torch.cuda.memory_reserved() == 0


def a_region_follows_a_loaders_threads_and_sleep_says_what_it_freed():
    def load():
        assert threading.current_thread() is not threading.main_thread()
        return block(4 * MIB)

    load.__module__ = "transformers.core_model_loading"
    repage.install()
    with ThreadPoolExecutor(1) as thread:
        with repage.region("weights"):
            _inside = thread.submit(load).result()
        _outside = thread.submit(load).result()
    assert repage.sleep("weights") == 4 * MIB
    with warns(RuntimeWarning, match="freed nothing"):
        assert repage.sleep("weights") == 0


def a_new_optimizer_does_not_pay_for_the_old_ones_state():
    _start()
    _steps([_adam(fused=True)], 10, 64, 64)
    optimizer = _adam(fused=True)
    _steps([optimizer], 10, 10)
    assert repage.stats()["peak_spilled_bytes"] > 28 * MIB and _on_host(*_state(optimizer)) == 0
