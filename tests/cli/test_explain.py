"""`repage explain` on PyTorch's messages, as they are worded and as logs mangle them."""

import dataclasses
import io
import itertools
import json
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repage._cli import main
from repage._diagnose import paging_cost
from repage._diagnose.explain import advice, lines, log
from repage._diagnose.explain.verdict import Cause, judge
from repage._diagnose.explain.wordings import Figures, NoFigures

MIB, GIB = 1 << 20, 1 << 30


def size(count):
    """PyTorch's format_size."""
    if count <= 1024:
        return f"{count} bytes"
    unit, name = (1024, "KiB") if count <= MIB else (MIB, "MiB") if count <= GIB else (GIB, "GiB")
    return f"{count / unit:.2f} {name}"


def torch_1_9(f):
    allowed = f"{size(f.limit)} allowed; " if f.limit else ""
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {size(f.request)} (GPU {f.device}; "
        f"{size(f.total)} total capacity; {size(f.allocated)} already allocated; {size(f.free)} free; "
        f"{allowed}{size(f.allocated + f.cached)} reserved in total by PyTorch)"
    )


def torch_1_13(f):
    hint = " If reserved memory is >> allocated memory try setting max_split_size_mb to avoid fragmentation."
    return torch_1_9(f).replace("RuntimeError", "torch.cuda.OutOfMemoryError") + hint


def torch_2_8(f):
    own = (
        f"Including non-PyTorch memory, this process has {size(f.process)} memory in use. "
        if f.process
        else ""
    )
    listed = "".join(
        f"Process {4242 + i} has {size(held)} memory in use. " for i, held in enumerate(f.listed)
    )
    allowed = f"{size(f.limit)} allowed; " if f.limit else ""
    pools = f"with {size(f.pooled)} allocated in private pools (e.g., CUDA Graphs), " if f.pooled else ""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size(f.request)}. GPU {f.device} "
        f"has a total capacity of {size(f.total)} of which {size(f.free)} is free. {listed}"
        f"{own}{allowed}Of the allocated memory {size(f.allocated)} is allocated by PyTorch, "
        f"{pools}and {size(f.cached)} is reserved by PyTorch but unallocated. "
        "If reserved but unallocated memory is large "
        "try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )


def torch_2_1(f):
    return torch_2_8(f).replace("capacity", "capacty")


def rocm(f):
    return torch_2_8(f).replace("CUDA", "HIP")


def malloc_async(f):
    return (
        f"torch.OutOfMemoryError: Allocation on device {f.device} would exceed allowed memory. "
        "(out of memory)\n"
        f"Currently allocated     : {size(f.allocated)}\nRequested               : {size(f.request)}\n"
        f"Device limit            : {size(f.total)}\nFree (according to CUDA): {size(f.free)}\n"
        "PyTorch limit (set by user-supplied memory fraction)\n                        : 17179869184.00 GiB"
    )


def repage(f, short):
    outside = f.total - f.free - f.allocated - f.cached
    return (
        f"CUDA out of memory. Tried to allocate {size(f.request)}. Repage is {short} GiB short on GPU 0, "
        f"whose {size(f.total)} are:\n  {size(f.allocated)} live, 0 bytes waiting on other streams, 0 bytes "
        f"held by graphs and pools,\n  {size(f.cached)} stranded in partly used pages, 0 bytes idle, "
        f"{size(outside)} used outside Repage, {size(f.free)} free.\n"
    )


def repage_under_pytorch(f, short):
    """The same account, after PyTorch's own sentences."""
    opening = (
        f"GPU 0 has a total capacity of {size(f.total)} of which {size(f.free)} is free. Of the allocated "
        f"memory {size(f.allocated)} is allocated by PyTorch, and {size(f.cached)} is reserved by PyTorch "
        "but unallocated.\n"
    )
    return repage(f, short).replace("Repage is", opening + "Repage is")


def card(request, free, allocated, cached, outside=0.5, listed=(), **more):
    """Figures from sizes in GiB."""
    total = free + allocated + (cached or 0) + outside
    sizes = {
        "request": request,
        "total": total,
        "free": free,
        "allocated": allocated,
        "cached": cached,
        **more,
    }
    sizes = {name: gib and round(gib * GIB) for name, gib in sizes.items()}
    return Figures(device=0, listed=tuple(round(gib * GIB) for gib in listed), **sizes)


def messages(*text):
    return list(log.messages(io.BytesIO("\n".join(text).encode(errors="ignore"))))


def contents(text):
    return [message.content for message in messages(text)]


def explain(text, tmp_path, capsys, encoding="utf-8"):
    (tmp_path / "job.log").write_bytes(text.encode(encoding))
    assert main(["explain", str(tmp_path / "job.log")]) == 0
    return capsys.readouterr().out


WORDINGS = [torch_1_9, torch_1_13, torch_2_1, torch_2_8]
EXAMPLE = card(2, 1.5, 35, 3)
quarters = st.integers(0, 160).map(lambda count: count / 4)  # two decimals write these exactly
states = st.builds(card, quarters.filter(bool), quarters, quarters, quarters, quarters)
prefixes = st.sampled_from(
    [
        "[rank{}]: ",
        "[default{0}]:[rank{0}]: ",
        "{}: ",
        "[1,{}]<stderr>:",
        "gpu-node-{}: ",
        "trainer-{}  | ",
        "\x1b[36m(RayTrainWorker pid=77{}, ip=10.0.0.2)\x1b[0m ",
        "(VllmWorker rank={0} pid=90{0}) ERROR 05-01 12:00:07 [core.py:387] ",
        "2025-03-01T10:11:12.1234567Z [rank{}]: ",
    ]
)


def wrap(text, width, at_words):
    return (
        textwrap.wrap(text, width) if at_words else [text[i : i + width] for i in range(0, len(text), width)]
    )


@pytest.mark.parametrize("wording", [*WORDINGS, rocm])
@pytest.mark.parametrize(
    ("figures", "headline"),
    [
        pytest.param(card(1.95, 1.90, 35.28, 1.44, 0.77), "fragmentation", id="openfold"),
        pytest.param(card(11.02, 8.01, 29.23, 0.80, 1.55), "true shortfall of 2.21 GiB", id="graphsage"),
        pytest.param(card(35.60, 26.16, 11.97, 40.69), "fragmentation", id="video_inference"),
        pytest.param(card(2.51, 0.28, 6.25, 7.66, 1.58), "fragmentation", id="conformer"),
        pytest.param(card(22.78, 12.73, 9.08, 9.35), "true shortfall of 716.80 MiB", id="segmentation"),
        pytest.param(card(12 / 1024, 0, 7.29, 0.01, 2.7), "memory held outside PyTorch", id="pegasus"),
        pytest.param(
            card(12 / 1024, 0, 7.23, 0.07, 2.7), "memory held outside PyTorch", id="a_few_cached_crumbs"
        ),
        pytest.param(card(1, 0.25, 76, 0.5, 2.5), "true shortfall of 256.00 MiB", id="usual_overhead"),
        pytest.param(card(2, 3, 1, 0.5, 1.5), Cause.REFUSED.value, id="free_but_refused"),
        pytest.param(card(0.02, 4, 1, 0.25), Cause.REFUSED.value, id="refused_beside_a_cache"),
        pytest.param(card(0.02, 0.03, 23, 0.01), "a full card", id="the_last_few_mib_are_no_refusal"),
        pytest.param(card(0.04, 0.02, 38.5, 0.3), "fragmentation on a nearly full card", id="narrow"),
        pytest.param(card(0.125, 0.04, 10.25, 0.4), Cause.NEARLY_FULL.value, id="growing_in_small_steps"),
        pytest.param(card(0.02, 0.02, 3, 0.25, 5), "memory held outside PyTorch", id="outweighs_the_cache"),
        pytest.param(card(2, 30, 9, 0.5, 9, limit=10), "a limit, not the card", id="fraction"),
        pytest.param(card(2, 30, 6, 3.5, 20, limit=10), "fragmentation", id="a_fraction_hides_others"),
        pytest.param(card(0.2, 0.01, 57, 3, -16), "fragmentation", id="asleep_and_fragmented"),
        pytest.param(card(3, 0.5, 58, 0.5, -16), "true shortfall of 2.00 GiB", id="asleep_and_short"),
        pytest.param(card(2, 30, 6, 3.5, limit=10), "fragmentation", id="fragmented_under_a_fraction"),
    ],
)
def test_verdicts(figures, headline, wording, tmp_path, capsys):
    assert explain(wording(figures), tmp_path, capsys).startswith(f"line 1: {headline}\n")


@pytest.mark.parametrize(
    ("figures", "cause", "others", "own"),
    [
        pytest.param(
            card(0.04, 0.02, 38.5, 0.3, 0.52, process=39.3), Cause.NEARLY_FULL, 0, 0.5, id="rounding"
        ),
        pytest.param(card(1, 0.25, 75, 0.25, 3, process=76), Cause.OTHERS, 2.25, 0.75, id="unlisted"),
        pytest.param(
            card(0.5, 0.25, 77, 0, 1, process=77.5), Cause.SHORTFALL, 0.5, 0.5, id="small_neighbour"
        ),
        pytest.param(card(1, 0, 4, 0, 20, process=24), Cause.OWN, 0, 20, id="second_framework"),
        pytest.param(card(1, 0, 4, 0, 20, listed=[24]), Cause.OWN, 0, 20, id="alone_in_a_container"),
        pytest.param(
            card(1, 0, 4, 0, 20, listed=[18, 4.5, 1.5]), Cause.OTHERS, 19.5, 0.5, id="shared_container"
        ),
        pytest.param(
            card(1, 0, 4, 0, 6, listed=[40, 4.5]), Cause.OUTSIDE, 0, 0, id="mig_lists_the_whole_card"
        ),
        pytest.param(card(9, 4, 100, 0, -10, process=73), Cause.OTHERS, 17, 0, id="asleep_beside_another"),
        pytest.param(card(0.01, 0, 31, 0.1, pooled=29), Cause.POOLS, 0, 0, id="pools"),
        pytest.param(card(0.1, 0, 47, 0.02, pooled=0.25), Cause.SHORTFALL, 0, 0, id="small_pools"),
        pytest.param(card(1, 0, 50, 0, -10, pooled=9, process=40), Cause.SHORTFALL, 0, 0, id="pools_asleep"),
    ],
)
def test_who_holds_the_card(figures, cause, others, own):
    verdict = judge(*contents(torch_2_8(figures)))
    assert verdict.cause is cause
    assert (verdict.holders.others / GIB, verdict.holders.own / GIB) == pytest.approx((others, own), abs=0.02)


def test_a_whole_report(tmp_path, capsys):
    short = torch_2_8(card(4, 0.5, 38, 1, pooled=2))
    text = f"epoch 1\n[rank0]: {torch_2_8(EXAMPLE)}\n[rank1]: {short}\n[rank1]: {short}\n"
    assert explain(text, tmp_path, capsys) == textwrap.dedent("""\
        line 2, rank0: fragmentation
          Asked for 2.00 GiB on GPU 0 of 40.00 GiB: 35.00 GiB allocated, 3.00 GiB cached, 512.00 MiB outside \
PyTorch, 1.50 GiB free.
          Free and cached memory together hold this request, with 2.50 GiB to spare.
          Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or `repage run`, to put scattered free memory \
together.
          The job may need more later than this request shows. If so, add `--spill auto` to `repage run`.
          With spill, a step of LoRA training or of prefill takes about 1.0 to 1.4 times as long on half of \
its
          peak. Short steps with much optimizer state, and decoding, take several times as long.
        line 3, rank1 (and 1 more like it): true shortfall of 2.50 GiB
          Asked for 4.00 GiB on GPU 0 of 40.00 GiB: 38.00 GiB allocated, 1.00 GiB cached, 512.00 MiB outside \
PyTorch, 512.00 MiB free.
          This request lacks 2.50 GiB. The job lacks at least that, and may need far more.
          CUDA graphs or other private pools keep 2.00 GiB of the allocated memory idle, for their own use.
          In training, try activation checkpointing if it is off. Next, use a smaller batch or model.
          Last, `repage run --spill auto` pages to host memory.
          With spill, a step of LoRA training or of prefill takes about 1.0 to 1.4 times as long on half of \
its
          peak. Short steps with much optimizer state, and decoding, take several times as long.
        """)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (torch_2_8(card(1, 0.25, 75, 0.25, 3, process=76)), "other processes hold 2.25 GiB"),
        (torch_2_8(card(1, 0.25, 38, 1)), "a better allocator alone is unlikely"),
        (torch_2_8(card(2, 0, 19, 3, -14)), "true shortfall of 13.00 GiB"),
        (torch_2_8(card(2, 0, 19, 3, -14)), "Windows lets it overflow"),
        (
            torch_2_8(card(1, 0, 58, 0.5, -16, process=42.5)),
            "At least 16.00 GiB of PyTorch's memory is not on",
        ),
        (torch_2_8(card(4000, 20, 3, 0.5)), "166 times the card"),
        (torch_2_8(card(50, 20, 3, 0.5)).partition("Of the")[0], "true shortfall of at least 26.00 GiB"),
        (torch_2_8(card(1, 0.5, 9, 0, 30, process=9.5)).partition("Of the")[0], "by other processes"),
        (torch_2_8(EXAMPLE).partition("Of the")[0], "cut off before its last figures"),
        (rocm(card(2, 0, 22, 0.1)).replace("0 bytes is free", "17179869183.98 GiB is free"), "0 bytes free"),
        (rocm(EXAMPLE), "expandable_segments:True.\n  Repage runs only on NVIDIA's"),
        (torch_1_9(EXAMPLE).replace("CUDA", "NPU").replace("GPU", "NPU"), "fragmentation"),
        (
            "XPU out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total capacity of 9.00 GiB.",
            "on an XPU",
        ),
        (malloc_async(card(0.25, 0, 15, None, 1)), "a full card"),
        (malloc_async(card(0.01, 5, 6, None, 1)), "refused"),
        (torch_2_8(card(2, 30, 9, 0.5, limit=10)), "A limit of 10.00 GiB keeps the job"),
        (malloc_async(card(3, 0.25, 21, None, 0.75)), "true shortfall of at least 2.00 GiB"),
        (malloc_async(card(3, 0.25, 2, None, 20)), "undecided"),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", "more than an exabyte"),
        ("CUDA out of memory. Allocation was preemptively rejected because it would", "refused in advance"),
        (repage(card(2, 1.5, 35, 3), short="0.50"), "true shortfall of 512.00 MiB"),
        (repage(card(2, 1.5, 5, 0, 30), short="0.50"), "memory held outside PyTorch"),
        (repage(card(2, 10, 5, 0, 30), short="1.00"), "A limit or headroom"),
        ("CUDA out of memory. Tried to allocate 2.00 MiB. Other programs have left no room", "held outside"),
        ("CUDA out of memory. Tried to allocate 2.00 MiB. Repage: no addresses", "names the cause"),
        ("RuntimeError: CUDA error: out of memory", "outside PyTorch's allocator"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "outside PyTorch's"),
        ("CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a to", "cut off before its figures"),
        ("CUDA out of memory. Tried to allocate 20.00 MiB. GPU \n 12%| | 3/25", "torch 2.3 ends the message"),
        ("RuntimeError: CUDA out of memory.\nexiting", "out of memory, with no figures"),
        (torch_2_8(EXAMPLE).replace("GPU 0", "GPU \x01"), "on a card of 40.00 GiB"),
        (
            torch_1_9(EXAMPLE).replace("38.00 GiB reserved in total by PyTorch", "1.00 GiB cached"),
            "1.00 GiB cac",
        ),
    ],
)
def test_other_messages(text, expected, tmp_path, capsys):
    assert expected in explain(text, tmp_path, capsys)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("torch.OutOfMemoryError: Allocation on device \nGot an OOM", "cudaMallocAsync"),
        ('{"exception_message": "Allocation on device "}', "cudaMallocAsync"),
        (
            "RuntimeError: CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation' in the docs",
            "CUDA",
        ),
        ("w7:10:11 [0] NCCL INFO comm ready\nRuntimeError: CUDA error: out of memory", "CUDA"),
        ("RuntimeError: CUDA err\nor: out of memory", "CUDA"),
        ("RuntimeError: cuda runtime error (2) : out of memory at storage.cu:12", "CUDA"),
        ("cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY", "CUDA"),
        ("w7:10:11 [0] alloc.h:12 NCCL WARN Cuda failure 2 'out of memory'", "NCCL"),
        ("Failed to CUDA calloc 4096 bytes", "NCCL"),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "cuDNN"),
        ("cuFFT error: CUFFT_ALLOC_FAILED", "a CUDA math library"),
        ("RuntimeError: Triton Error [CUDA]: out of memory", "Triton"),
        ("OutOfResources: out of resource: shared memory, Required: 9, Hardware limit: 8", "a Triton kernel"),
        ("RuntimeError: HIP error: out of memory", "ROCm"),
        ("MPS backend out of memory (MPS allocated: 1.00 GB)", "PyTorch ran out of memory on an Apple"),
        ("expandable_segments: memory mapping failed with OOM on device 1 while trying", "a warning"),
        ("OOM when allocating tensor with shape[8,8] and type float by allocator GPU_0_bfc", "TensorFlow"),
        ("OOM when allocating tensor with shape[8,8] and type float by allocator cpu", "the host"),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 64 bytes.",
            "TensorFlow",
        ),
        ("(GPU_0_bfc) ran out of memory. The caller indicates that this is not a failure", "a warning"),
        ("OutOfMemoryError: Out of memory allocating 1,024 bytes (allocated so far: 0 bytes).", "CuPy"),
        ("BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 64", "ONNX"),
        (
            "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: x.hpp: cudaErrorMemoryAllocation",
            "RMM",
        ),
        ("Out of memory error on GPU 1. Cannot allocate 1.000000MB memory on GPU 1", "PaddlePaddle"),
        ("ggml_backend_cuda: allocating 9.00 MiB on device 0: cudaMalloc failed: out of memory", "ggml"),
        ("Error Code 2: OutOfMemory (Requested size was 64 bytes.)", "TensorRT"),
        ("ValueError: No available memory for the cache blocks.", "vLLM has too little"),
        ("needs 9 GiB, which is larger than the available KV cache memory (1 GiB)", "vLLM has too little"),
        (
            "Free memory on device (1/8 GiB) on startup is less than desired GPU memory utilization",
            "vLLM found",
        ),
        ("RuntimeError: CUDA out of memory occurred when warming up sampler", "vLLM ran out"),
        ("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.", "SGLang"),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 64 bytes.", "the host"),
        ("failed to alloc 64 bytes on host: CUDA_ERROR_OUT_OF_MEMORY: out of memory", "the host"),
        ("_ArrayMemoryError: Unable to allocate 12. GiB for an array with shape (9,)", "the host"),
        ("OSError: [Errno 12] Cannot allocate memory", "the host"),
        ("Traceback (most recent call last):\nMemoryError", "the host"),
        ("  what():  std::bad_alloc", "C++"),
        ("slurmstepd: error: Detected 2 oom_kill events in StepId=7.0.", "a process was killed"),
        ("Out of memory: Killed process 77 (python)", "a process was killed"),
        ("DataLoader worker (pid 77) is killed by signal: Killed.", "perhaps out of host memory"),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", "perhaps"),
        ("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", "perhaps"),
        ("RuntimeError: CUDA Error: out of memory at /src/csrc/cumem_allocator.cpp:62", "vLLM's sleep mode"),
        ("[torch_memory_saver.cpp] CUresult error: 2 (out of memory) file=core.cpp", "torch_memory_saver"),
        ("[ExpandableSegmentVA] Failed to reserve 95 bytes of virtual address space.", "expandable segments"),
        ("[cudaMallocAsync] recovered from an allocation failure by trimming the pool", "a warning"),
        ("Preemptively rejecting allocation: requested 2.00 GiB", "a warning"),
        ("cuMemCreate CUDA_ERROR_OUT_OF_MEMORY (may not be an issue e.g. torch allocator will", "a warning"),
        ("is allocated by PyTorch, and 7.50 GiB is reserved by PyTorch but unallocated.", "cut off"),
        ("RuntimeError: No executable batch size found, reached zero.", "Accelerate"),
        ('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":844', "out of"),
        ("fatal: the frobnicator is out of memory", "out of memory, with no figures"),
    ],
)
def test_other_errors_are_named_once(text, name):
    (content,) = contents(text)
    assert content.headline.startswith(name)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "BLOOM has room to zoom",
        "The allocation on device memory is slow",
        '    if "CUDA out of memory." in str(error):\nloss on cuda:0 is 1',
        "    except torch.OutOfMemoryError:",
        '--> 12     raise ValueError("No available memory for the cache blocks. "',
        "ImportError: libgomp.so: cannot allocate memory in static TLS block",
        "epoch 3 memory: 1234 max_memory_allocated: 99, 3 out of 5",
        "nvmlInit_v2 failed; omitting per-process memory info from CUDA out-of-memory messages.",
    ],
)
def test_talk_of_memory_is_no_message(text, tmp_path, capsys):
    assert explain(text, tmp_path, capsys).startswith("No out-of-memory message was found")


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory while tuning a small network",
        "skipping batch 7 after an OOM",
        "retrying (cuda_oom)",
        "hit a CUDA out-of-memory in the sampler",
        "GPU memory is full",
        "The GPU ran out of VRAM",
        "Not enough GPU memory for this resolution",
        "insufficient device memory",
        "vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "Could not allocate 3 GB on the GPU",
        "CL_MEM_OBJECT_ALLOCATION_FAILURE",
    ],
)
def test_any_line_about_running_out_is_shown_if_there_is_nothing_better(text, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 600)
    filler = "step 1\n" * 500
    assert [it.line for it in messages(filler + text, filler)] == [501]
    assert contents(f"{text}\n{torch_2_8(EXAMPLE)}") == [EXAMPLE]


def test_the_warning_of_a_failed_cuda_malloc_counts_only_without_the_error(tmp_path, capsys):
    warning = (
        "[W904 12:06:06 CUDACachingAllocator.cpp:3933] memory allocation failed with OOM on device 2 while "
        f"trying to allocate {128 * MIB} bytes (free: {100 * MIB}, total: {64 * GIB})."
    )
    said = explain(f"an OOM is near\n{warning}", tmp_path, capsys)
    assert (
        said.startswith("line 2: a warning") and "128.00 MiB on GPU 2 of 64.00 GiB: 100.00 MiB free" in said
    )
    assert contents(f"{warning}\n{torch_2_8(EXAMPLE)}") == [EXAMPLE]


@given(states, st.sampled_from(WORDINGS), st.integers(60, 600))
def test_a_message_is_known_by_its_figures(figures, wording, width):
    text = "Ranking failed: Tried" + wording(figures).partition("Tried")[2]
    assert contents("\n".join(wrap(text, width, at_words=True))) == [figures]


def test_a_message_without_its_request_gives_the_account(tmp_path, capsys):
    said = explain("GPU" + torch_2_8(EXAMPLE).partition("GPU")[2], tmp_path, capsys)
    assert said.startswith("line 1: cut off before its request\n") and "35.00 GiB allocated" in said


def after(frame, figures):
    return f'Traceback (most recent call last):\n  File "{frame}\n    f()\n{torch_2_8(figures)}'


SHORT, ROOMY = card(4, 0.5, 38, 1), card(10, 70, 8, 0.1)
CHECKPOINT = '/env/torch/utils/checkpoint.py", line 9, in forward'


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        (after(CHECKPOINT, SHORT), "already on", "try activation"),
        (f'File "{CHECKPOINT}\n' + after('a.py", line 1, in f', SHORT), "try activation", "already on"),
        (after('/env/torch/optim/adam.py", line 9, in _multi_tensor_adam', SHORT), "fused=True", "checkp"),
        (after('/env/modeling_utils.py", line 9, in from_pretrained', SHORT), "loading weights", "checkp"),
        (after('/site-packages/vllm/worker.py", line 9, in load_model', SHORT), "loading weights", "checkp"),
        (after('/site-packages/vllm/runner.py", line 9, in execute_model', SHORT), "KV cache", "checkp"),
        (after(r'C:\env\site-packages\a.py", line 9, in f', EXAMPLE), "only on Linux", "expandable"),
        (torch_2_8(EXAMPLE) + " expandable_segments is enabled. If instead", "already on", "segments:True"),
        (f"expandable_segments: memory mapping failed with OOM\n{rocm(EXAMPLE)}", "smaller", "segments:True"),
        (torch_2_8(ROOMY) + " This allocation exceeds the expandable-segment reserve", "_reserve", "driver"),
        (torch_2_8(ROOMY) + " The custom allocator backing this MemPool returned", "MemPool's", "driver"),
        (torch_1_13(EXAMPLE), "needs torch 2.8", "Linux"),
        ("(TaskRunner pid=11) " + torch_2_8(card(2, 0, 39, 0.1, -15)), "asleep", "Linux"),
        (torch_2_8(card(3, 0, 107, 0.1, -43)), "asleep", "Linux"),
        ("Failed to allocate memory for requested buffer", "repage.allocators.onnxruntime", "does not"),
    ],
)
def test_advice_fits_the_words_around_the_figures(text, wanted, unwanted, tmp_path, capsys):
    said = explain(text, tmp_path, capsys)
    assert wanted in said and unwanted not in said, said


def test_a_launchers_echo_is_not_listed_beside_the_real_message():
    assert contents(f"{torch_2_8(EXAMPLE)}\nERROR: the job failed: out of memory") == [EXAMPLE]


@given(states, st.sampled_from([torch_2_8, malloc_async, rocm]))
def test_advice_promises_nothing_and_fits_the_platform(figures, wording):
    words = " ".join(advice.describe(*contents(wording(figures))))
    assert "cure" not in words
    assert words.count("--spill") == words.count("--spill auto") == words.count(paging_cost.describe())
    assert wording is not rocm or "`repage run" not in words


def test_a_process_figure_of_two_to_the_64_is_ignored():
    assert contents(torch_2_8(card(2, 1.5, 35, 3, process=2**34))) == [EXAMPLE]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
def test_files_as_people_save_them(encoding, newline, tmp_path, capsys):
    text = newline.join(wrap(f"{torch_2_8(EXAMPLE)} café".replace(" GiB", "\xa0GiB"), 70, at_words=False))
    assert explain(text, tmp_path, capsys, encoding) == explain(torch_2_8(EXAMPLE), tmp_path, capsys)


@pytest.mark.parametrize(
    "mangle",
    [
        str.upper,
        lambda text: json.dumps({"error": f"\x1b[31m{text}".replace("35.00", "\x1b[1m35.00\x1b[0m")}),
        lambda text: json.dumps(json.dumps(text.replace(" GiB", "\xa0GiB"))),
        lambda text: json.dumps([f"{line}\n" for line in wrap(text, 60, at_words=True)], indent=1),
        lambda text: json.dumps(
            "\n".join(f"(Worker pid=7) {line}" for line in wrap(text, 60, at_words=True))
        ),
        lambda text: text.replace("35.00 GiB", "**35.00 GiB**"),
        lambda text: "\n".join(f"# {line}" for line in wrap(text, 60, at_words=True)),
        lambda text: "\n".join(f"│ {line:60} │" for line in wrap(text, 60, at_words=True)),
        lambda text: "\n".join(f"E       {line}" for line in wrap(text, 60, at_words=True)),
        lambda text: "\n".join(f"> {line}" for line in wrap(text, 60, at_words=True)),
        lambda text: f" 12%|██ | 3/25 [00:01<00:09]\r{text}",
        lambda text: "\nstep 7 done\n".join(f"[rank0]: {line}" for line in wrap(text, 60, at_words=True)),
    ],
)
@pytest.mark.parametrize("wording", [torch_2_8, malloc_async])
def test_decorated_messages(wording, mangle):
    assert contents(mangle(wording(EXAMPLE))) == contents(wording(EXAMPLE))


@pytest.mark.parametrize("filler", ["step 1\n", "\r 3%|#  | 3/99 ", "step ", "x"])
def test_a_message_anywhere_in_a_long_log(filler, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 600)
    for count in range(1200 // len(filler), 1900 // len(filler), 3):
        before = filler * count
        found = messages(f"{before} {torch_1_9(EXAMPLE)} {filler * 2000}")
        assert [(m.line, m.content) for m in found] == [(before.count("\n") + 1, EXAMPLE)]


@pytest.mark.parametrize("bar", ["\r 12%|██▏    | 3/25 [00:01<00:09, memory=3GB]", "█", "="])
def test_one_endless_line_is_read_in_bounded_memory(bar):
    piece = bar.encode()
    file = io.BytesIO(piece * (16 * MIB // len(piece)) + torch_2_8(EXAMPLE).encode())
    tracemalloc.start()
    found = list(log.messages(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(m.line, m.content) for m in found] == [(1, EXAMPLE)]
    assert peak < 6 * MIB


def test_ranks_that_share_a_line():
    other = card(4, 1, 30, 2)
    text = f"[rank0]: {torch_2_8(EXAMPLE)}[rank1]: {torch_2_8(other)}"
    assert [(m.source, m.content) for m in messages(text)] == [("rank0", EXAMPLE), ("rank1", other)]


@given(st.lists(states, min_size=1, max_size=4), st.sampled_from(WORDINGS), prefixes, st.data())
def test_wrapped_ranks_in_any_order_keep_their_own_figures(ranks, wording, prefix, data):
    width, at_words = data.draw(st.integers(16, 200)), data.draw(st.booleans())
    queues = [wrap(wording(figures), width, at_words) for figures in ranks]
    turns = data.draw(st.permutations([rank for rank, queue in enumerate(queues) for _ in queue]))
    text = [f"{prefix.format(rank)}\x1b[1;31m{queues[rank].pop(0)}\x1b[0m" for rank in turns]
    assert [m.content for m in sorted(messages(*text), key=lambda m: m.source)] == ranks


@given(states, st.sampled_from(WORDINGS), st.integers(20, 200), st.booleans())
def test_a_terminal_leaves_the_prefix_on_the_first_line_only(figures, wording, width, at_words):
    assert contents("\n".join(wrap(f"[rank3]: {wording(figures)}", width, at_words))) == [figures]


@given(states, states, st.sampled_from(WORDINGS), st.integers(50, 200))
def test_alternating_lines_with_no_prefix_never_give_mixed_figures(one, other, wording, width):
    pairs = itertools.zip_longest(*(wrap(wording(f), width, True) for f in (one, other)), fillvalue="")
    found = contents("\n".join(itertools.chain(*pairs)))
    assert len(found) == 2
    starts = [dataclasses.replace(it, allocated=None, cached=None) for it in (one, other)]
    assert set(found) <= {one, other, *starts, *NoFigures}


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_message_cut_anywhere_gives_only_its_own_figures(wording):
    text, following = wording(EXAMPLE), card(4, 1, 30, 2)
    last_figure = "38.00 GiB reserved" if "reserved in total" in text else "and 3.00 GiB"
    start = dataclasses.replace(EXAMPLE, allocated=None, cached=None)
    for cut in range(text.index("Tried") + len("Tried"), len(text)):
        first, second = contents(f"{text[:cut]}\n{wording(following)}")
        assert second == following
        if last_figure in text[:cut]:
            assert first == EXAMPLE
        elif "is free" in text[:cut]:
            assert first == start
        else:
            assert first is (
                NoFigures.ENDED_BY_TORCH if text[:cut].strip().endswith(". GPU") else NoFigures.CUT_OFF
            )


@given(states)
def test_the_verdict_follows_the_arithmetic(figures):
    verdict = judge(figures)
    assert verdict.short - verdict.spare == figures.request - figures.free - figures.cached
    assert verdict.holders.outside + figures.free + figures.allocated + figures.cached == figures.total
    assert verdict.cause is not (Cause.FRAGMENTATION if verdict.short else Cause.SHORTFALL)


@given(st.sampled_from([*WORDINGS, malloc_async]), st.integers(0, 400), st.integers(0, 30), st.text())
def test_damaged_messages_are_described_without_a_crash(wording, start, length, junk):
    text = wording(EXAMPLE)
    for content in contents(text[:start] + junk + text[start + length :]):
        assert all(line.isprintable() for line in advice.describe(content))


def test_standard_input_needs_neither_torch_nor_a_driver(run_python):
    program = "import sys; from repage._cli import main; main(['explain']); print('torch' in sys.modules)"
    output = run_python(program, input=torch_2_8(EXAMPLE), simulated=False).stdout
    assert output.startswith("line 1: fragmentation\n")
    assert output.endswith("False\n")


@pytest.mark.parametrize(("name", "cause"), [("missing.log", "No such file"), (".", "Is a directory")])
def test_an_unreadable_log(name, cause, tmp_path, capsys):
    assert main(["explain", str(tmp_path / name)]) == 1
    assert cause in capsys.readouterr().err


def test_repages_account_reads_the_same_after_pytorchs_sentences():
    (alone,) = contents(repage(EXAMPLE, 0.5))
    assert alone.shortfall == 512 << 20
    assert contents(repage_under_pytorch(EXAMPLE, 0.5)) == [alone]


def test_additions_to_repages_message_are_passed_over():
    plain = repage_under_pytorch(EXAMPLE, 0.5)
    longer = plain.replace("Repage is", "Of that, 9.00 GiB is parameters.\nRepage is")
    longer = (
        longer.replace("0 bytes idle,", "0 bytes idle, 1.00 GiB asleep,") + "Not on the card: 1.00 GiB.\n"
    )
    assert contents(longer) == contents(f"[rank0]: {plain}") == contents(plain)
