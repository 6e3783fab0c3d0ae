"""The public functions. They import what they need when called: `repage run` loads this in every child."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

_LONGEST_TAG = 200  # bytes; the core's limit on a pool's name
_NCCL_WARNING = (
    "NCCL registers the buffers of collectives in a CUDA graph by their physical pages, and wake() gives "
    "them other pages, so replaying such a graph would then send or receive wrong data. Set "
    "NCCL_GRAPH_REGISTER=0 before NCCL starts, or capture the graph again after wake()."
)


def install() -> None:
    """Makes Repage PyTorch's CUDA allocator, here and in children that `multiprocessing` starts.

    Call it before CUDA starts; after that it raises RuntimeError. It does not start CUDA itself, and calling
    it again does nothing. The first call on a machine compiles the adapter for the installed torch.

    ONNX Runtime's CUDA sessions that are created afterwards use the same memory.
    """
    from repage._torch import adapter

    adapter.install()


def configure(settings: str) -> None:
    """Changes settings on every device, as in `configure("spill:16GiB")`. A wrong one is a ValueError.

    Children that `multiprocessing` starts afterwards get the same settings.
    """
    from repage._torch import adapter

    if not isinstance(settings, str):
        raise TypeError(f"Settings are a string such as 'spill:16GiB', not {settings!r}.")
    if "\0" in settings:
        raise ValueError(f"Settings cannot hold a null character: {settings!r}.")
    adapter.configure(settings)


def stats(device: object = None) -> dict[str, int]:
    """Repage's own figures for a device: an index, a string, a torch.device, or None for the current one.

    They are all 0 for a device that has not been used. This never starts CUDA.
    """
    from repage._torch import adapter, devices

    return adapter.stats(devices.index_of(device))


def region(tag: str) -> AbstractContextManager[None]:
    """Tags what this thread allocates in the `with` block, and the graphs that it captures there.

    The innermost region wins. A tag can be entered any number of times, on any device.
    """
    return _scope(_encoded(tag))


def plain_memory() -> AbstractContextManager[None]:
    """What this thread allocates in the `with` block is ordinary cudaMalloc memory, which never moves.

    Legacy CUDA IPC and some RDMA registration need that. It cannot spill or sleep.
    """
    return _scope(b"")


def sleep(tag: str, discard: bool = False) -> None:
    """Waits for the device and frees a tag's memory. The contents go to the host unless discarded.

    Nothing may read or write the tag's tensors, or replay its graphs, until `wake`.
    """
    from repage._torch import adapter, nccl

    encoded = _encoded(tag)
    if adapter.any_graph() and nccl.registers_graphs():
        warnings.warn(_NCCL_WARNING, RuntimeWarning, stacklevel=2)
    adapter.call("sleep", encoded, bool(discard))


def wake(tag: str) -> None:
    """Restores a tag's memory at the same addresses, so that its tensors and graphs are valid again.

    If it does not fit, this raises torch.OutOfMemoryError and the tag sleeps on with its contents.
    """
    from repage._torch import adapter

    adapter.call("wake", _encoded(tag))


def _encoded(tag: str) -> bytes:
    if not isinstance(tag, str):
        raise TypeError(f"A tag is a string, not {tag!r}.")
    if not tag.isprintable() or not 0 < len(tag.encode()) <= _LONGEST_TAG:
        raise ValueError(f"A tag is 1 to {_LONGEST_TAG} bytes of printable text, not {tag[:_LONGEST_TAG]!r}.")
    return tag.encode()


@contextmanager
def _scope(tag: bytes) -> Iterator[None]:
    from repage._torch import adapter

    adapter.call("enter", tag)
    try:
        yield
    finally:
        adapter.call("leave")
