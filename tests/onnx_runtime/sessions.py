"""Python's sessions beside PyTorch, on a card of 256 MiB. Prints what it finds as JSON."""

import ctypes
import json
import sys
import warnings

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
        return str(error)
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
    _native.allocate_hook, before = (lambda device: "no address"), _native.allocate_hook
    try:
        return make()
    finally:
        _native.allocate_hook = before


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
    "own stream": outcome(lambda: make(own_stream)),
    "remade with a stream": outcome(lambda: remade(own_stream)),
    "graph": outcome(lambda: make({"enable_cuda_graph": True})),
    "limit": outcome(lambda: make({"gpu_mem_limit": 64 * MIB})),
    "portable list": outcome(lambda: with_filter("ignore", portable)),
    "warnings are errors": outcome(lambda: with_filter("error", lambda: make({"gpu_mem_limit": 64 * MIB}))),
    "fraction": outcome(with_torchs_fraction),
    "hooks refused": outcome(with_hooks_refused),
}
torch.cuda.set_device(0)

given = ort.SessionOptions()
session = make({}, given)
found["options kept"] = given.enable_mem_pattern
found["turns"] = failure(lambda: take_turns(session))
found["too large"] = failure(lambda: infer(session, 4, 8192))
shrinking = ort.RunOptions()
shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0;gpu:0")
found["shrinking"] = failure(lambda: infer(session, run_options=shrinking))
found["afterwards"] = session.get_providers()[0]
found["bad model"] = failure(lambda: make(model=b"not a model"))
session = None
found["live at the end"] = live()
found["rejected calls"] = _simulator.counters().rejected_calls
print(json.dumps(found))
