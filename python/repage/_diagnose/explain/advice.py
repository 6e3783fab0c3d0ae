"""Puts a verdict into words. It is about one request, so nothing here may promise that the job will fit."""

import textwrap

from repage._diagnose import paging_cost
from repage._diagnose.explain.clues import Clue
from repage._diagnose.explain.libraries import Named
from repage._diagnose.explain.verdict import Cause, Verdict, judge
from repage._diagnose.explain.wordings import Figures, NoFigures
from repage._units import format_bytes as size

_ABSURD = 10  # a request of this many cards is a mistake, not something to spill
_NOT_CUDA = "Repage runs only on NVIDIA's GPUs."
_WITHOUT_FIGURES = {
    NoFigures.CUT_OFF: ["cut off before its figures", "Find the whole message in the job's own output."],
    NoFigures.TANGLED: [
        "mixed up with another process's message",
        "Their lines have no prefixes to tell them apart. Use one rank's log, or `torchrun --tee 3`.",
    ],
    NoFigures.SUMMARY: [
        "out of memory, with no figures",
        'PyTorch\'s own message goes on with "Tried to allocate". The cause cannot be told without it.',
    ],
    NoFigures.ENDED_BY_TORCH: [
        "out of memory, with no figures for the card",
        "A bug in torch 2.3 ends the message here on GPU 0. Any other version prints the figures.",
    ],
    NoFigures.ABSURD_REQUEST: [
        "true shortfall of more than an exabyte",
        "No card has that: look for a negative or overflowed size.",
    ],
    NoFigures.OVER_FRACTION: [
        "refused in advance by per_process_memory_fraction",
        "PyTorch did not try its cache, and gives too few figures to judge. Raise the fraction.",
    ],
    NoFigures.CARD_TAKEN: [Cause.OTHERS.value, "Other programs had filled the card before the job began."],
    NoFigures.SAID_BY_REPAGE: ["no figures for the card", "Repage's message itself names the cause."],
    NoFigures.OTHER_DEVICE: ["PyTorch ran out of memory on an XPU or NPU", _NOT_CUDA],
}
# For each holder, what it has and how to get that back.
_SUSPECTS = {
    Cause.POOLS: (
        "CUDA graphs or other private pools keep {} of the allocated memory idle, for their own use.",
        'Capture fewer graphs or let them share a pool. With torch.compile, leave out "reduce-overhead".',
    ),
    Cause.OTHERS: (
        "On this card other processes hold {}.",
        "Stop them or use another card; {smi} lists them. They may be this job's own ranks or workers.",
    ),
    Cause.OWN: (
        "This process holds {} outside PyTorch's allocator, far more than its context needs.",
        "Look in the job for a second framework (TensorFlow, JAX, CuPy, ONNX Runtime) or NCCL's buffers.",
    ),
    Cause.OUTSIDE: (
        "{} of the card is outside PyTorch's allocator. The message does not say whose it is.",
        "Look for other jobs or a desktop ({smi}), then for a second framework or NCCL's buffers.",
    ),
}
_CURES = {
    Cause.LIMIT: "Raise it: see torch.cuda.set_per_process_memory_fraction.",
    Cause.SEGMENT_RESERVE: "Raise or remove expandable_segments_reserve in PYTORCH_CUDA_ALLOC_CONF.",
    Cause.POOL_ALLOCATOR: "The card has room. Look for that allocator's own warnings, earlier in the log.",
    Cause.CUT_OFF: "Find the whole message in the job's own output.",
    Cause.NO_REQUEST: "Find the whole message in the job's own output.",
}
_EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
_WIDTH = 106


def describe(content: Figures | NoFigures | Named) -> list[str]:
    """A headline, then lines of detail."""
    if isinstance(content, Named):
        return [content.headline, *content.advice]
    if isinstance(content, NoFigures):
        return _WITHOUT_FIGURES[content]
    verdict = judge(content)
    headline = verdict.cause.value
    if verdict.cause is Cause.SHORTFALL:
        headline += f" of {'at least ' if content.cached is None else ''}{size(verdict.short)}"
    held = [_SUSPECTS[who][0].format(size(amount)) for who, amount in verdict.suspects.items()]
    return [
        headline,
        _account(content, verdict),
        *_absent(verdict),
        *_fit(content, verdict),
        *held,
        *_advice(content, verdict),
    ]


def _account(figures: Figures, verdict: Verdict) -> str:
    parts = [] if figures.allocated is None else [f"{size(figures.allocated)} allocated"]
    if figures.cached is not None:
        parts.append(f"{size(figures.cached)} cached")
        if figures.total is not None and not verdict.holders.absent:
            parts.append(f"{size(verdict.holders.outside)} outside PyTorch")
    parts.append(f"{size(figures.free)} free")
    card = "a card" if figures.device is None else f"GPU {figures.device}"
    card += "" if figures.total is None else f" of {size(figures.total)}"
    request = size(figures.request) if figures.request else "an unknown amount"
    return f"Asked for {request} on {card}: {', '.join(parts)}."


def _absent(verdict: Verdict) -> list[str]:
    if not verdict.holders.absent:
        return []
    why = (
        "Windows lets it overflow into host memory, until that is full too"
        if verdict.holders.overflowed
        else "it is asleep, as under vLLM's or SGLang's sleep mode, or on the host"
    )
    return [f"At least {size(verdict.holders.absent)} of PyTorch's memory is not on the card: {why}."]


def _fit(figures: Figures, verdict: Verdict) -> list[str]:
    if verdict.cause is Cause.LIMIT:
        limit = "A limit or headroom" if figures.limit is None else f"A limit of {size(figures.limit)}"
        return [f"{limit} keeps the job from the rest of the card, which would hold this request."]
    if verdict.cause is Cause.NO_REQUEST:
        return []
    if verdict.short:
        return [
            f"This request lacks {size(verdict.short)}. The job lacks at least that, and may need far more."
        ]
    if figures.cached is None or verdict.cause in (Cause.REFUSED, Cause.POOL_ALLOCATOR):
        return []
    return [f"Free and cached memory together hold this request, with {size(verdict.spare)} to spare."]


def _advice(figures: Figures, verdict: Verdict) -> list[str]:
    if figures.shortfall is not None:
        return ["The job already ran on Repage, whose own message names the change to try."]
    if figures.total and figures.request > _ABSURD * figures.total:
        times = figures.request // figures.total
        return [f"It is {times:,} times the card: look for a wrong shape, or compute it in pieces."]
    if verdict.cause in _SUSPECTS:
        smi = {"CUDA": "nvidia-smi", "HIP": "rocm-smi"}.get(figures.platform, "the maker's monitor")
        return [_SUSPECTS[verdict.cause][1].format(smi=smi)]
    if verdict.cause in _CURES:
        return [_CURES[verdict.cause]]
    if verdict.cause is Cause.REFUSED:
        return [
            "Another allocator would meet the same refusal. Look for a process that briefly held memory,",
            "or a quota on a shared card. On Windows and WSL, look at host memory and the page file.",
            *(["A memory fraction looks the same in a snapshot."] if figures.total is None else []),
        ]
    if verdict.cause is Cause.UNDECIDED and figures.platform == "CUDA":
        return [
            "The card is large enough, but the message does not say how much of it is cached.",
            "Under `repage run` the job either fits or gets an error that accounts for the whole card.",
        ]
    steps = _defragment if verdict.cause is Cause.FRAGMENTATION else _need_less
    return [*steps(figures, verdict), *_obstacle(figures, verdict)]


def _can_use_repage(figures: Figures, verdict: Verdict) -> bool:
    return figures.platform == "CUDA" and not _on_windows(figures, verdict)


def _on_windows(figures: Figures, verdict: Verdict) -> bool:
    return verdict.holders.overflowed or Clue.WINDOWS in figures.clues


def _obstacle(figures: Figures, verdict: Verdict) -> list[str]:
    if figures.platform != "CUDA":
        return [_NOT_CUDA]
    if _on_windows(figures, verdict):
        return ["Repage runs only on Linux."]
    if Clue.OLD_TORCH in figures.clues:
        return ["This log comes from an older torch. Repage needs torch 2.8 or later."]
    return []


def _defragment(figures: Figures, verdict: Verdict) -> list[str]:
    # Windows lacks expandable segments, and sleep modes refuse them.
    ruled_out = Clue.EXPANDABLE in figures.clues or _on_windows(figures, verdict) or verdict.holders.absent
    if not _can_use_repage(figures, verdict):
        return _need_less(figures, verdict) if ruled_out else ["Try PyTorch's expandable_segments:True."]
    if Clue.EXPANDABLE in figures.clues:
        first = (
            "Expandable segments are already on. `repage run` strands less around small blocks, and may help."
        )
    else:
        means = "`repage run`" if ruled_out else f"{_EXPANDABLE} or `repage run`"
        first = f"Try {means}, to put scattered free memory together."
    return [
        first,
        "The job may need more later than this request shows. If so, add `--spill auto` to `repage run`.",
        *_cost_of_spill(),
    ]


def _need_less(figures: Figures, verdict: Verdict) -> list[str]:
    """The cheapest change comes first."""
    lines = []
    if verdict.cause in (Cause.NEARLY_FULL, Cause.FULL):
        lines.append("So little is left that a better allocator alone is unlikely to finish the job.")
    elif figures.limit is not None and figures.total is not None and figures.limit < figures.total:
        lines.append(f"A limit holds the job to {size(figures.limit)}.")
    if verdict.holders.absent and not verdict.holders.overflowed:
        lines.append(
            "If an inference engine shares the card, lower its share (gpu_memory_utilization in vLLM)."
        )
    if Clue.LOADING in figures.clues:
        lines.append(
            "It failed while loading weights, so a smaller batch is no help. Use fewer bits, or more GPUs."
        )
    elif Clue.OPTIMIZER in figures.clues:
        lines.append(
            "It failed in the optimizer's step, so a smaller batch is little help. Try fused=True, which"
        )
        lines.append("needs no temporary tensors, or an optimizer with less state.")
    elif Clue.SERVING in figures.clues:
        lines.append("It failed in an inference engine. Run fewer sequences at once, or shrink its KV cache:")
        lines.append("--gpu-memory-utilization in vLLM, --mem-fraction-static in SGLang.")
    elif Clue.CHECKPOINTING in figures.clues:
        lines.append("Activation checkpointing is already on. Use a smaller batch or shorter inputs.")
    else:
        lines.append(
            "In training, try activation checkpointing if it is off. Next, use a smaller batch or model."
        )
    if _can_use_repage(figures, verdict):
        lines += ["Last, `repage run --spill auto` pages to host memory.", *_cost_of_spill()]
    return lines


def _cost_of_spill() -> list[str]:
    return textwrap.wrap(paging_cost.describe(), _WIDTH)
