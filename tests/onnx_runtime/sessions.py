"""Python's sessions beside PyTorch, on a card of 256 MiB. Prints what it finds as JSON."""

import ctypes
import gc
import json
import queue
import sys
import warnings
from unittest import mock

import models
import numpy as np
import torch

import repage
from repage import _simulator
from repage.allocators import _native, onnxruntime

repage.install()
onnxruntime.install()
assert "onnxruntime" not in sys.modules
import onnxruntime as ort  # noqa: E402

MIB = 1 << 20
CUDA = "CUDAExecutionProvider"
# Where torch has loaded NVIDIA's cuDNN, ONNX Runtime finds that, and it cannot start on the simulated device.
PLAIN = {"enable_cudnn": "0"}
ort.set_default_logger_severity(4)


def live(device=0):
    return repage.stats(device)["live_bytes"]


def make(options=None, session_options=None, model=None):
    return ort.InferenceSession(
        model or models.attention(), session_options, [(CUDA, PLAIN | (options or {}))]
    )


def infer(session, batch=1, tokens=64, run_options=None):
    return session.run(None, {"x": np.zeros((batch, tokens, models.WIDTH), "f")}, run_options)


def outcome(create, device=0):
    """Where a new session runs, whether its weights are in Repage, and the warnings about it."""
    before = live(device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = create()
    if not caught:
        infer(session)
    return [session.get_providers()[0], live(device) > before, [str(each.message) for each in caught]]


def failure(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def take_turns(session):
    """Each needs about two thirds of the card."""
    for _ in range(3):
        tensors = [torch.ones(20 * MIB, dtype=torch.uint8, device="cuda") for _ in range(8)]
        del tensors
        infer(session, 4, 2048)


def with_entry(key, value):
    options = ort.SessionOptions()
    options.add_session_config_entry(key, value)
    return options


def remade(options):
    session = make()
    session.set_providers([CUDA], [session.get_provider_options()[CUDA] | PLAIN | options])
    return session


def with_own_allocator():
    hooks = {"gpu_external_alloc": own_allocate, "gpu_external_free": own_free}
    return make({name: ctypes.cast(hook, ctypes.c_void_p).value for name, hook in hooks.items()})


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
def own_allocate(size):
    pointer = ctypes.c_void_p()
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size))
    return pointer.value


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def own_free(pointer):
    ctypes.CDLL(None).cudaFree(ctypes.c_void_p(pointer))


def with_hooks_refused():
    """As if a later ONNX Runtime did not take the hooks."""
    with mock.patch.object(_native.Pool, "hooks", return_value=("no address", "no address")):
        return make()


def with_providers_in_its_options():
    options = ort.SessionOptions()
    options.add_provider(CUDA, PLAIN)
    return ort.InferenceSession(models.attention(), options)


def with_torchs_fraction():
    torch.cuda.set_per_process_memory_fraction(0.25)
    try:
        return make()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def with_filter(action, create):
    with warnings.catch_warnings():
        warnings.simplefilter(action)
        return create()


def held():
    return _simulator.device_bytes() // MIB


def device_of(value):
    ordinal, attribute = ctypes.c_int(), 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    driver = ctypes.CDLL("libcuda.so.1")
    assert (
        driver.cuPointerGetAttribute(ctypes.byref(ordinal), attribute, ctypes.c_uint64(value.data_ptr())) == 0
    )
    return ordinal.value


def held_after_runs_that_shrink(session):
    """One RunOptions goes to a session on Repage and to one on an arena, in turn."""
    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0;gpu:0")
    on_arena = with_filter("ignore", lambda: make({"gpu_mem_limit": 200 * MIB}))
    for each in 2 * [session, on_arena]:
        infer(each, 2, 2048, options)
        yield held()
    errors, inputs = queue.Queue(), {"x": np.zeros((2, 2048, models.WIDTH), "f")}
    session.run_async(None, inputs, lambda outputs, data, error: errors.put(error), None, options)
    assert not errors.get()
    yield held()


def held_after_deleting_a_session_in_a_cycle():
    session = make()
    session.itself = session
    infer(session, 2, 2048)
    del session
    gc.collect()
    return held()


def pass_an_output_to_the_other_gpu():
    first, second = make(), make({"device_id": 1})
    binding = first.io_binding()
    binding.bind_cpu_input("x", np.zeros((1, 64, models.WIDTH), "f"))
    binding.bind_output("y", "cuda", 0)
    first.run_with_iobinding(binding)
    second.run_with_ort_values(None, {"x": binding.get_outputs()[0]})


def run_while_a_side_stream_reads_a_freed_tensor(session):
    layer, host = torch.empty(4 * MIB, device="cuda"), torch.empty(4 * MIB, pin_memory=True)
    with torch.cuda.stream(stream):
        host.copy_(layer, non_blocking=True)
    start = layer.data_ptr()
    del layer
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.zeros((8, 1024, models.WIDTH), "f"))
    binding.bind_output("y", "cuda", 0)
    session.run_with_iobinding(binding)  # the simulator ends the process at a race
    assert not start <= binding.get_outputs()[0].data_ptr() < start + 16 * MIB
    torch.cuda.synchronize()


def portable():
    return ort.InferenceSession(models.attention(), None, ["CoreMLExecutionProvider", (CUDA, PLAIN)])


stream = torch.cuda.Stream()
own_stream = {"user_compute_stream": str(stream.cuda_stream)}
found = {
    "plain": outcome(make),
    "separate options": outcome(lambda: ort.InferenceSession(models.attention(), None, [CUDA], [PLAIN])),
    "second device": outcome(lambda: make({"device_id": 1}), device=1),
    "null stream": outcome(lambda: make({"user_compute_stream": "0"})),
    "remade": outcome(lambda: remade({})),
    "cpu": outcome(lambda: ort.InferenceSession(models.attention(), providers=["CPUExecutionProvider"])),
    "own allocator": outcome(with_own_allocator),
    "shared arena": outcome(lambda: make({}, with_entry("session.use_env_allocators", "1"))),
    "providers in options": outcome(with_providers_in_its_options),
    "own stream": outcome(lambda: make(own_stream)),
    "remade with a stream": outcome(lambda: remade(own_stream)),
    "graph": outcome(lambda: make({"enable_cuda_graph": True})),
    "limit": outcome(lambda: make({"gpu_mem_limit": 64 * MIB})),
    "portable list": outcome(lambda: with_filter("ignore", portable)),
    "warnings are errors": outcome(lambda: with_filter("error", lambda: make({"gpu_mem_limit": 64 * MIB}))),
    "fraction": outcome(with_torchs_fraction),
    "hooks refused": outcome(with_hooks_refused),
}
make({"device_id": 1})
values = (ort.OrtValue.ortvalue_from_shape_and_type([8], np.float32, "cuda", it) for it in (0, 1))
found["devices of values"] = [device_of(value) for value in values]
found["between GPUs"] = failure(pass_an_output_to_the_other_gpu)
torch.cuda.set_device(0)

given = ort.SessionOptions()
given.intra_op_num_threads = 2  # for run_async
session = make({}, given)
found["provider options"] = session.get_provider_options()[CUDA]
found["side stream"] = failure(lambda: run_while_a_side_stream_reads_a_freed_tensor(session))
found["options kept"] = given.enable_mem_pattern
found["turns"] = failure(lambda: take_turns(session))
found["too large"] = failure(lambda: infer(session, 4, 8192))
found["shrunk"] = list(held_after_runs_that_shrink(session))
found["deleted"] = held_after_deleting_a_session_in_a_cycle()
found["afterwards"] = session.get_providers()[0]
found["bad model"] = failure(lambda: make(model=b"not a model"))
session = None
found["live at the end"] = live()
found["rejected calls"] = _simulator.counters().rejected_calls
print(json.dumps(found))
