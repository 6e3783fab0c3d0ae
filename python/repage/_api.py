"""The public functions. They import what they need when called: `repage run` loads this in every child."""

import warnings
from contextlib import AbstractContextManager

_LONGEST_TAG = 200  # bytes; the core's limit on a pool's name
_NOTHING_SLEPT = (
    "repage.sleep({!r}) freed nothing: the tag is asleep already, or has no tensors on the GPU. A region "
    "holds only what its own thread allocates inside the `with` block."
)


def install() -> None:
    """Makes Repage PyTorch's CUDA allocator, here and in children that `multiprocessing` starts.

    Call it before CUDA starts; after that it raises RuntimeError. It does not start CUDA itself, and calling
    it again does nothing. The first call on a machine compiles the adapter for the installed torch.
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


def paging_stats(device: object = None) -> dict[str, int]:
    """What the pager has moved on a device, in all and in the latest step, and what had to stay.

    The device is given as for `stats`. The figures are all 0 until a tensor has spilled.
    """
    from repage._spill import figures
    from repage._torch import adapter, devices

    adapter.require()
    return figures.of(devices.index_of(device))


def region(tag: str) -> AbstractContextManager[None]:
    """Tags what this thread allocates in the `with` block, and the graphs that it captures there.

    That includes the weights that `from_pretrained` loads for it on other threads.
    The innermost region wins. A tag can be entered any number of times, on any device.
    """
    return _scope(_encoded(tag))


def plain_memory() -> AbstractContextManager[None]:
    """What this thread allocates in the `with` block is ordinary cudaMalloc memory, which never moves.

    Legacy CUDA IPC and some RDMA registration need that. It cannot spill or sleep.
    """
    return _scope(b"")


def sleep(tag: str, discard: bool = False) -> int:
    """Waits for the device, frees a tag's memory and returns its size. It warns if there was none.

    The contents go to the host unless discarded. Nothing may read or write the tag's tensors, or replay its
    graphs, until `wake`. It raises RuntimeError if NCCL may have registered the memory for a graph.

    The host memory is kept after the wake, so that the next sleep is fast. `torch.cuda.empty_cache()` gives
    it back once the tag's tensors are freed.
    """
    from repage._torch import adapter, nccl

    def sleeping_bytes() -> int:
        return sum(it["sleeping_bytes"] for it in adapter.stats_of_used_devices().values())

    encoded = _encoded(tag)
    adapter.require()
    nccl.refuse_sleep_if_registered(tag)
    before = sleeping_bytes()
    adapter.call("sleep", encoded, bool(discard))
    freed = max(sleeping_bytes() - before, 0)
    if not freed:
        warnings.warn(_NOTHING_SLEPT.format(tag), RuntimeWarning, stacklevel=2)
    return freed


def wake(tag: str) -> None:
    """Restores a tag's memory at the same addresses, so that its tensors and graphs are valid again.

    If it does not fit, this raises torch.OutOfMemoryError and the tag sleeps on with its contents.
    """
    from repage._torch import adapter

    adapter.call("wake", _encoded(tag))


def offload(*objects: object) -> int:
    """Moves modules, optimizers' state and tensors, or collections of them, to host pages. Returns the bytes.

    They stay CUDA tensors that kernels can use, more slowly, and their views follow. This waits for the
    device. Their addresses change, so it leaves those that a CUDA graph or another library may be using, and
    warns of whatever it leaves. The caller promises that no other thread uses them meanwhile, and that
    nothing has kept a number from `data_ptr()`.
    """
    from repage._spill import pager, storages
    from repage._torch import adapter

    adapter.require()
    pager.allow()
    adapter.add_spill_to_memory_stats()
    return storages.move_on_request(objects, to_host=True)


def reload(*objects: object) -> int:
    """Brings back what was offloaded or has spilled, as far as the device has room. Returns the bytes.

    It takes the same objects as `offload`, and the same promise.
    """
    from repage._spill import pager, storages
    from repage._torch import adapter

    adapter.require()
    pager.allow()
    return storages.move_on_request(objects, to_host=False)


def no_spill() -> AbstractContextManager[None]:
    """In the `with` block nothing spills, on any thread: what does not fit raises torch.OutOfMemoryError."""
    from repage._spill import pager
    from repage._torch import adapter

    adapter.require()
    return pager.no_spill()


def _encoded(tag: str) -> bytes:
    if not isinstance(tag, str):
        raise TypeError(f"A tag is a string, not {tag!r}.")
    if not tag.isprintable() or not 0 < len(tag.encode()) <= _LONGEST_TAG:
        raise ValueError(f"A tag is 1 to {_LONGEST_TAG} bytes of printable text, not {tag[:_LONGEST_TAG]!r}.")
    return tag.encode()


def _scope(tag: bytes) -> AbstractContextManager[None]:
    from repage._torch import loaders

    return loaders.scope(tag)
