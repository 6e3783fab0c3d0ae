"""Puts a verdict into words."""

from repage._explain.verdict import Cause, Verdict, judge
from repage._explain.wordings import Figures, NoFigures
from repage._units import GIB
from repage._units import format_bytes as size

_WITHOUT_FIGURES = {
    NoFigures.CUT_OFF: ["cut off before its figures", "Find the whole message in the job's own output."],
    NoFigures.TANGLED: [
        "mixed up with another process's message",
        "Their lines have no prefixes to tell them apart. Use one rank's log, or `torchrun --tee 3`.",
    ],
    NoFigures.ABSURD_REQUEST: [
        "true shortfall of more than an exabyte",
        "No card has that: look for a negative or overflowed size.",
    ],
    NoFigures.OVER_FRACTION: [
        "refused in advance by per_process_memory_fraction",
        "PyTorch did not try its cache, and gives too few figures to judge. Raise the fraction.",
    ],
    NoFigures.CARD_TAKEN: [Cause.OUTSIDE.value, "Other programs had filled the card before the job began."],
    NoFigures.SAID_BY_REPAGE: ["no figures for the card", "Repage's message itself names the cause."],
    NoFigures.NOT_THE_ALLOCATOR: [
        "memory needed outside PyTorch's allocator",
        "CUDA or a library found the card full, and gives no figures. See who else holds it (nvidia-smi);",
        "if it is this job's cache, leave room with REPAGE_CONF=headroom:1GiB under `repage run`.",
    ],
}


def describe(content: Figures | NoFigures) -> list[str]:
    """A headline, then lines of detail."""
    if isinstance(content, NoFigures):
        return _WITHOUT_FIGURES[content]
    verdict = judge(content)
    headline = verdict.cause.value
    if verdict.cause is Cause.SHORTFALL:
        headline += f" of {'at least ' if content.cached is None else ''}{size(verdict.short)}"
    return [headline, _account(content, verdict), *_ADVICE[verdict.cause](content, verdict)]


def _account(figures: Figures, verdict: Verdict) -> str:
    parts = [f"{size(figures.allocated)} allocated"]
    if figures.cached is not None:
        parts += [f"{size(figures.cached)} cached", f"{size(verdict.outside)} outside PyTorch"]
    card = "a card" if figures.device is None else f"GPU {figures.device}"
    parts.append(f"{size(figures.free)} free")
    return f"Asked for {size(figures.request)} on {card} of {size(figures.total)}: {', '.join(parts)}."


def _fragmentation(figures: Figures, verdict: Verdict) -> list[str]:
    fits = f"Free and cached memory together hold the request, with {size(verdict.spare)} to spare."
    if verdict.narrow:
        return [fits, "That is too close to promise a cure: try `repage run --spill 1GiB`."]
    return [fits, "Repage cures this: start the job with `repage run`."]


def _shortfall(figures: Figures, verdict: Verdict) -> list[str]:
    if figures.shortfall is not None:
        return ["The job already ran on Repage, whose message ends with the change that would help."]
    spill = -(-verdict.short // GIB) + 1  # the job's peak may lie a little beyond this request
    lines = [f"No allocator can fit this. Use less, or run slower with `repage run --spill {spill}GiB`."]
    if verdict.capped:
        lines.append(f"The memory fraction holds the job to {size(figures.limit or 0)}: raise it first.")
    if figures.pooled:
        lines.append(
            f"CUDA graphs and private pools keep {size(figures.pooled)} of the allocated memory idle."
        )
    return lines


def _outside(figures: Figures, verdict: Verdict) -> list[str]:
    if verdict.short:
        state = f"The request was {size(verdict.short)} short"
    elif figures.request <= figures.free:
        return ["The driver refused memory that it reports as free: look for another process, or a quota."]
    else:
        state = "The cache would barely hold the request"
    held = f"{size(verdict.outside)} of the card is in other hands"
    if verdict.other_processes:
        held = f"other processes hold {size(verdict.other_processes)}"
    return [f"{state}, and {held}.", "Look for other jobs, a desktop, or a second framework (nvidia-smi)."]


def _undecided(figures: Figures, verdict: Verdict) -> list[str]:
    return [
        "The card is large enough, but cudaMallocAsync does not say how much its own pool holds.",
        "Under `repage run` the job either fits or gets an error that accounts for the whole card.",
    ]


_ADVICE = {
    Cause.FRAGMENTATION: _fragmentation,
    Cause.SHORTFALL: _shortfall,
    Cause.OUTSIDE: _outside,
    Cause.UNDECIDED: _undecided,
}
