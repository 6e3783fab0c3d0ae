"""ONNX Runtime, CuPy and Numba give right results in the memory that PyTorch uses, on a tight card.

Each takes turns with a tensor of NaNs that needs the same pages, so a block that is reused too early shows.
"""

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import torch

import repage
from repage._check.checks.support.common import MIB, install, scribble
from repage._check.checks.support.rehearsal import (
    REHEARSAL,
    can_compare_results,
    carries_bytes,
    instead,
    sized,
)
from repage._check.forks import Skip

LIMIT = sized(1024, 64) * MIB
TURNS = sized(12, 3)


def _needs(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise Skip(f"needs {package}")


def _take_turns(work: Callable[[int], None]) -> dict[str, Any]:
    """`work` uses at least a third of the limit, and PyTorch then three quarters."""
    work(0)
    assert repage.stats()["peak_live_bytes"] >= LIMIT / 3, "its memory did not come from Repage"
    for turn in range(1, TURNS):
        scribble(0.75 * LIMIT)
        work(turn)
    return {"stats": repage.stats()}


def _numbers(turn: int) -> Any:
    """A NumPy array of a fifth of the limit."""
    make = torch.arange if carries_bytes() else torch.empty
    return make(LIMIT // 5 // 4 - turn, dtype=torch.int32).numpy()


def _product_model(weights: Any) -> bytes:
    """y = relu(x @ weights) @ weights"""
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Relu", ["product"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "w"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", len(weights)]) for name in "xy")
    graph = helper.make_graph(nodes, "products", [x], [y], [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return bytes(model.SerializeToString())


def onnx_runtime_beside_pytorch() -> dict[str, Any]:
    _needs("onnx", "onnxruntime")
    install(LIMIT)
    import onnxruntime

    from repage.allocators.onnxruntime import install as share

    share()
    provider, width = "CUDAExecutionProvider", 256
    if provider not in onnxruntime.get_available_providers():
        raise Skip("needs onnxruntime-gpu")
    model = _product_model(2 * torch.eye(width).numpy())
    session = onnxruntime.InferenceSession(
        model, providers=[(provider, {"enable_cudnn": 0} if REHEARSAL else {})]
    )
    if session.get_providers()[0] != provider:
        raise Skip("needs an onnxruntime-gpu that can start on this machine's CUDA")

    def infer(turn: int) -> None:
        x = torch.empty(LIMIT // 5 // (4 * width) - turn, width)
        if carries_bytes():
            x.random_(-9, 10)  # exact in any precision
        (y,) = session.run(None, {"x": x.numpy()})
        assert not can_compare_results() or torch.equal(torch.from_numpy(y), 4 * x.relu())

    return _take_turns(infer)


def cupy_beside_pytorch() -> dict[str, Any]:
    _needs("cupy")
    install(LIMIT)
    import cupy

    from repage.allocators.cupy import allocate

    cupy.cuda.set_allocator(allocate)

    def copy_of(array: Any, stream: Any) -> Any:
        """With no kernel, which array.copy() would launch."""
        copy = cupy.empty_like(array)
        copy.data.copy_from_device_async(array.data, array.nbytes, stream)
        return copy

    def compute(turn: int) -> None:
        numbers = _numbers(turn)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            array = cupy.asarray(numbers)
            for _ in range(50):  # each step frees an array that its kernel has yet to read
                array = copy_of(array, stream) if REHEARSAL else array + 1
            found = array.get()
            stream.synchronize()
        assert not carries_bytes() or (found == numbers + instead(50, 0)).all()

    return _take_turns(compute)


def cupy_graph_owns_its_memory() -> None:
    """The driver runs a user object's destructor after the graph is destroyed, and not before."""
    _needs("cupy")
    install(LIMIT)
    import cupy

    from repage.allocators.cupy import allocate

    cupy.cuda.set_allocator(allocate)
    cupy.empty(1)

    def is_held() -> bool:
        cupy.get_default_memory_pool().free_all_blocks()
        return repage.stats()["held_bytes"] >= LIMIT // 2

    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.zeros(LIMIT // 2, "b")
        graph = stream.end_capture()
        assert is_held(), "the memory was released while the graph could still use it"
        graph.launch()
        stream.synchronize()
    del graph
    deadline = time.monotonic() + 5
    while is_held():
        assert time.monotonic() < deadline, "the memory outlived its graph"


def numba_beside_pytorch() -> dict[str, Any]:
    _needs("numba")
    install(LIMIT)
    from numba import cuda

    from repage.allocators.numba import MemoryManager

    cuda.set_memory_manager(MemoryManager)

    def copy(turn: int) -> None:
        numbers, stream = _numbers(turn), cuda.stream()
        array = cuda.to_device(numbers, stream)
        for _ in range(50):  # each step drops an array that its copy has yet to read
            source, array = array, cuda.device_array_like(array)
            array.copy_to_device(source, stream)
            del source
        found = array.copy_to_host(stream=stream)
        stream.synchronize()
        assert not carries_bytes() or (found == numbers).all()
        del array
        cuda.current_context().memory_manager.deallocations.clear()

    return _take_turns(copy)
