"""Names the out-of-memory errors that give no account of the card: other libraries', and the host's.

The patterns are written as in `wordings`.
"""

import enum
from typing import NamedTuple

from repage._diagnose.explain.lines import Line
from repage._diagnose.explain.wordings import pattern
from repage._units import format_bytes


class Doubt(enum.IntEnum):
    """A line with any is reported only if the log has none with less."""

    NONE = 0
    WARNING = 1
    UNKNOWN_ERROR = 2
    SYMPTOM = 3
    MENTION = 4


class Named(NamedTuple):
    headline: str
    advice: tuple[str, ...]
    doubt: Doubt


def _named(headline: str, *advice: str, doubt: Doubt = Doubt.NONE) -> Named:
    return Named(headline, advice, doubt)


def _own_allocator(library: str, *advice: str) -> Named:
    return _named(
        f"{library} ran out of memory",
        *advice,
        "It has an allocator of its own, which `repage run` does not replace.",
    )


def _can_share(library: str, module: str, advice: str) -> Named:
    return _named(
        f"{library} ran out of memory",
        advice,
        f"If its cache is fragmented, or competes with PyTorch's, repage.allocators.{module} can replace it.",
    )


def _beside_pytorch(library: str) -> Named:
    return _named(
        f"{library} needed memory outside PyTorch's allocator",
        "It gives no figures for the card. See who else holds it (nvidia-smi). If it is this job's cache,",
        "REPAGE_CONF=headroom:1GiB under `repage run` leaves room for such requests, which cannot spill.",
        "Pinned host memory that runs out, as under WSL, gives the same error.",
    )


def _host(headline: str) -> Named:
    return _named(
        headline,
        "This is the host's memory, not the GPU's, so Repage cannot help, and spill would take more of it.",
        "Look at the job's memory limit, the number of data loader workers, and the size of the request.",
    )


def _symptom(library: str) -> Named:
    return _named(
        "perhaps out of memory",
        f"{library} fails like this on a full card, but also on a faulty installation or input.",
        "See how full the card is at that moment (nvidia-smi), or try a smaller batch.",
        doubt=Doubt.SYMPTOM,
    )


def _failed_malloc(device: str, request: str, free: str, total: str) -> Named:
    """From torch 2.13. It warns each time, also when emptying its cache then makes room."""
    asked, left, card = (format_bytes(int(it)) for it in (request, free, total))
    return _named(
        "a warning from PyTorch that the card was full",
        f"Asked the driver for {asked} on GPU {device} of {card}: {left} free.",
        "PyTorch then frees its cache and tries again. Its own error does not follow, so either that worked,",
        "or an extension hid the error, as in `torch_call_dispatcher(...) API call failed`.",
        "If the job failed, use a smaller batch or, under vLLM, a lower --gpu-memory-utilization.",
        doubt=Doubt.WARNING,
    )


_UNKNOWN = _named(
    "out of memory, with no figures",
    "The wording is not one that `repage explain` knows, so it cannot tell the cause.",
    doubt=Doubt.UNKNOWN_ERROR,
)
_MENTION = _named(
    "perhaps out of memory",
    "This line speaks of running out of memory, but is no error that `repage explain` knows.",
    "If the program caught an error, have it print the whole text.",
    doubt=Doubt.MENTION,
)
_KILLED = _named(
    "perhaps out of host memory",
    "A process got SIGKILL, as when the kernel runs out of host memory. `dmesg` says whether it did.",
    doubt=Doubt.SYMPTOM,
)
_FAILED_MALLOC = pattern(
    r"""memory allocation failed with oom on device (\d{1,3}) while trying to allocate (\d{1,20}) bytes
    \( free: (\d{1,20}), total: (\d{1,20})"""
)
_NOT_CUDA = "Repage runs only on NVIDIA's GPUs."
_OUT_OF_MEMORY = r"(?<!cuda) (?<!hip) out of memory (?!error)"  # and not as part of PyTorch's message
_KIND = r"(?: free | available )? (?: gpu | device | cuda | video )?"
# The first that matches names the line, so those that quote CUDA's own error stand before it.
_WORDINGS = {
    r"""default cpu allocator: (?: can't allocate | not enough ) | allocate pinned host memory
    | bytes on host: | allocate [\d.]+ [kmgtpe]ib (?: of pinned | for an array ) | by allocator (?:mkl)?cpu
    | \[errno 12\] | : cannot allocate memory (?!in static) | ^ memoryerror :? $""": _host(
        "the host ran out of memory"
    ),
    r"""out of memory: kill (?:ed)? process | oom [-_]? kill (?: ed | event | : ) | invoked oom-killer
    | node (?:was)? running low on memory""": _host("a process was killed for lack of host memory"),
    r"""allocation on device [\d\x01-\x1f]? (?: $ | \\* ["'] | this error )""": _named(
        "cudaMallocAsync ran out of memory",
        "This is all that some versions of torch say with `backend:cudaMallocAsync`, which ComfyUI sets.",
        "For figures, run on the default allocator (ComfyUI: --disable-cuda-malloc) or under `repage run`.",
    ),
    r"out of resource: (?: shared memory | tensor memory | registers )": _named(
        "a Triton kernel is too large for the GPU's multiprocessors",
        "The card's memory is not the cause. Use smaller blocks or a lower num_stages.",
    ),
    r"memory mapping failed with oom on device": _named(
        "a warning from PyTorch's expandable segments",
        "The card was full, so PyTorch freed its cache and tried again. If that failed, an error follows.",
    ),
    r"recovered from an allocation failure": _named(
        "a warning from cudaMallocAsync",
        "The card was full, and PyTorch went on after emptying the pool.",
        doubt=Doubt.WARNING,
    ),
    r"preemptively rejecting allocation": _named(
        "a warning that per_process_memory_fraction refused a request",
        "Raise the fraction, or set throw_on_cudamalloc_oom:false so that PyTorch tries its cache first.",
        doubt=Doubt.WARNING,
    ),
    r"failed to reserve \d+ bytes of virtual address space": _named(
        "expandable segments ran out of addresses",
        "The card's memory is not the cause. Lower expandable_segments_reserve, use fewer streams,",
        "or raise `ulimit -v`.",
    ),
    r"out of memory .{0,120} cumem_allocator": _named(
        "vLLM's sleep mode could not get its memory",
        "To wake, it needs room for all its weights and its whole KV cache. Before wake_up(), have the",
        "trainer offload what it can and call torch.cuda.empty_cache(), or lower gpu_memory_utilization.",
    ),
    r"out_of_memory \( may not be an issue": _named(
        "a warning from torch_memory_saver",
        "The card was full, so PyTorch freed its cache and tried again. If that failed, an error follows.",
        doubt=Doubt.WARNING,
    ),
    r"curesult error: 2 \( out of memory \) file=": _named(
        "torch_memory_saver could not get its memory",
        "To resume, it needs room for all that it paused. Before that, have the trainer offload what it can",
        "and call torch.cuda.empty_cache(), or lower SGLang's mem_fraction_static.",
    ),
    r"less than desired gpu memory utilization": _named(
        "vLLM found less free memory than gpu_memory_utilization asks for",
        "Stop what else uses the card (nvidia-smi), or lower --gpu-memory-utilization.",
    ),
    r"""no available memory for the cache blocks | larger than the available kv cache
    | that can be stored in kv cache""": _named(
        "vLLM has too little memory left for its KV cache",
        "Raise --gpu-memory-utilization, lower --max-model-len, or spread the model over more GPUs.",
    ),
    r"out of memory occurred when warming up": _named(
        "vLLM ran out of memory while warming up", "Lower --max-num-seqs or --gpu-memory-utilization."
    ),
    r"not enough memory \. please try to increase --mem-fraction-static": _named(
        "SGLang has too little memory left for its KV cache",
        "Raise --mem-fraction-static, or spread the model over more GPUs.",
    ),
    r"the caller indicates that this is not a failure": _named(
        "a warning from TensorFlow or XLA", "It went on without the memory, perhaps more slowly."
    ),
    r"""oom when allocating tensor | out of memory while trying to allocate | _bfc \) ran out of memory
    | resource_?exhausted: (?: out of memory | failed to allocate )""": _own_allocator(
        "TensorFlow or XLA (JAX)",
        "Use a smaller batch. It takes most of the card at its start: to share one with PyTorch, set",
        "TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false.",
    ),
    r"out of memory (?: allocating | to allocate ) [\d,]+ bytes": _can_share(
        "CuPy", "cupy", "Its pool keeps freed blocks until cupy.get_default_memory_pool().free_all_blocks()."
    ),
    r"""failed to allocate memory for requested buffer
    | allocaterawinternal .{0,200} is smaller than requested""": _can_share(
        "ONNX Runtime",
        "onnxruntime",
        "Use smaller inputs, and look at gpu_mem_limit and arena_extend_strategy.",
    ),
    r"bad_alloc: (?: out_of_memory | rmm | cuda error )": _own_allocator("RMM (RAPIDS)"),
    r"out of memory error on gpu \d": _own_allocator("PaddlePaddle"),
    r"""ggml .{0,120} (?: out of memory | failed to allocate ) | (?: unable | failed ) to allocate cuda \d
    """: _own_allocator("ggml (llama.cpp)", "Put fewer layers on the GPU, or use a shorter context."),
    r"error code \d: (?: out of memory | cuda runtime \( out of memory )": _own_allocator("TensorRT"),
    r"mps backend out of memory": _named("PyTorch ran out of memory on an Apple GPU", _NOT_CUDA),
    r"hip error .{0,80}?"
    + _OUT_OF_MEMORY
    + r"| hsa_status_error_out_of_resources | hipblas_status_alloc_failed": _named(
        "ROCm needed memory outside PyTorch's allocator", "See who else holds the card (rocm-smi).", _NOT_CUDA
    ),
    r"failed to cuda [cm]alloc | nccl .{0,120}?" + _OUT_OF_MEMORY: _beside_pytorch("NCCL"),
    r"cublas_status_alloc_failed": _beside_pytorch("cuBLAS"),
    r"cudnn_status_ (?: alloc_failed | internal_error_device_allocation_failed )": _beside_pytorch("cuDNN"),
    r"cufft_alloc_failed | cu (?:solver|sparse) _status_alloc_failed": _beside_pytorch("a CUDA math library"),
    r"triton error \[cuda\]: out of memory": _beside_pytorch("Triton"),
    # PyTorch follows the error with "Search for `cudaErrorMemoryAllocation' in ...", which is no new one.
    r"cuda_error_out_of_memory | (?<!search for) cuda error memory allocation"
    r"| cuda (?: (?:runtime|driver)? error | failure | check fail | malloc | runtime \( ) .{0,120}?"
    + _OUT_OF_MEMORY: _beside_pytorch("CUDA"),
    r"is reserved by pytorch but unallocated | reserved in total by pytorch": _named(
        "cut off before the card's figures",
        "This is the end of PyTorch's message. Find the whole of it in the job's own output.",
        doubt=Doubt.UNKNOWN_ERROR,
    ),
    r"no executable batch size found": _named(
        "Accelerate ran out of memory at every batch size",
        "So a smaller batch is no help. Turn its search off (auto_find_batch_size) to see PyTorch's figures.",
        doubt=Doubt.UNKNOWN_ERROR,
    ),
    r"nvml_success == .{0,160} cudacachingallocator": _named(
        "out of memory, with no figures",
        "PyTorch failed while it wrote its out-of-memory message, because NVML refused a query, as on MIG.",
        doubt=Doubt.UNKNOWN_ERROR,
    ),
    r"std::bad_alloc": _host("C++ could not allocate memory"),
    r"(?: error | fail | fatal | exception ) .{0,120}? out_?of_?memory | out_?of_?memory_?error": _UNKNOWN,
    r"cublas_status_ (?: not_initialized | execution_failed | internal_error )": _symptom("cuBLAS"),
    r"""cudnn_status_ (?: not_initialized | execution_failed | internal_error )
    | unable to find a valid cudnn algorithm""": _symptom("cuDNN"),
    r"cufft_internal_error": _symptom("cuFFT"),
    r"cusolver_status_internal_error": _symptom("cuSOLVER"),
    r"killed by signal: killed | signal 9 \( sigkill \)": _KILLED,
    # From 2.14, torch warns that NVML's figures will be missing from "out-of-memory messages".
    rf"""out [_-]? of [_-]? {_KIND} [_-]? (?: memory (?!message) | vram )
    | (?: (?: gpu | device | cuda | video ) memory | vram ) (?: is | was ) full (?!y)
    | (?: not enough | insufficient ) {_KIND} (?: memory | vram )
    | (?: memory | vram ) (?: is | was )? exhausted
    | (?: memory | cuda | gpu | device | mem_object ) _? alloc (?:ation)? _? fail
    | (?: failed to | unable to | could not | can not ) allocate
      .{{0,80}} (?: memory (?!in static) | vram | gpu | cuda | device )""": _MENTION,
}
_PATTERNS = [(pattern(wording), named) for wording, named in _WORDINGS.items()]
# Nearly every line fails this one search, and is spared the others.
_WORTH_A_LOOK = pattern(
    "memory | alloc | oom | resource | kv cache | not a failure | _status_ | cudnn | kill"
    "| vram | cufft | address space | by pytorch | batch size found"
)
# Lines of source that a traceback shows.
_SOURCE_CODE = pattern(
    r"""(?: ^ | \] ) [-\d>]* (?: raise [\w.]+ \( | except (?!ion) | (?:el)?if [^:]* ["'] in )"""
)


def name(line: Line, continuation: str) -> Named | None:
    """The error that starts in `line`. It may be wrapped, and go on in `continuation`."""
    joined = line.text + continuation
    if not _WORTH_A_LOOK.search(joined) or _SOURCE_CODE.search(line.text):
        return None
    if "memoryallocationfailed" in line.text and (figures := _FAILED_MALLOC.search(joined)):
        return _failed_malloc(*figures.groups())
    named = _first_match(line.text)
    if (named is None or named.doubt) and _first_match(continuation) in (None, _MENTION):
        whole = _first_match(joined)
        if whole is not _MENTION or _first_match(continuation) is None:
            named = whole or named
    return named or (_MENTION if line.says_oom else None)


def _first_match(text: str) -> Named | None:
    return next((named for wording, named in _PATTERNS if wording.search(text)), None)
