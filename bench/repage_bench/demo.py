"""`repage demo`: a job that just fits its card and a model twice its size, without and with Repage."""

import argparse
import textwrap

from repage._faults import Fault
from repage_bench import devices, live
from repage_bench.devices import EXPANDABLE, GIB, NATIVE, REPAGE, Allocator
from repage_bench.replay import Figures
from repage_bench.tables import size

_JOB = live.Job("fold_train", steps=12, seed=1)
_CARD_OVER_LIVE = 1.05
_LARGE_JOB = live.Job("encoder", steps=6, seed=1)
_SMALL_CARD = 6 * GIB
_SPILL = "spill:12GiB"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    devices.add_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    device = devices.choose(arguments.device)
    live.check_ready([_JOB.program])
    _say(f"Training an OpenFold-like model ({_JOB.program}) for {_JOB.steps} steps on {device.name}.")
    if device.simulated:
        _say("PyTorch and both allocators are real. The card is not, and kernels compute nothing.")
    _say("\nMeasuring its live tensors, with room to spare ...")
    measured = live.run(_JOB, REPAGE, device)
    if not measured["completed"]:
        raise Fault(f"The model's tensors do not fit {device.name}.", "run `repage demo --device simulated`")
    card = int(_CARD_OVER_LIVE * measured["peak_live_bytes"])
    _say(
        f"  They peak at {size(measured['peak_live_bytes'])}. "
        f"The card is now limited to {size(card)}, {_CARD_OVER_LIVE} times that."
    )
    _attempt(_JOB, NATIVE, device, card)
    fitted = _attempt(_JOB, REPAGE, device, card)

    _say(f"\nNow a model with {size(2 * _SMALL_CARD)} of weights, on a card of {size(_SMALL_CARD)}.")
    _attempt(_LARGE_JOB, EXPANDABLE, device, _SMALL_CARD)
    paged = _attempt(_LARGE_JOB, REPAGE.with_settings(_SPILL), device, _SMALL_CARD)
    return 0 if fitted and paged else 1


def _attempt(job: live.Job, allocator: Allocator, device: devices.Device, card: int) -> bool:
    _say(f"\n{allocator.label} ...")
    figures = live.run(job, allocator, device, card)
    _say(textwrap.indent(_success(figures) if figures["completed"] else _failure(job, figures), "  "))
    return figures["completed"]


def _success(figures: Figures) -> str:
    held, peak = figures["peak_held_bytes"], figures["peak_live_bytes"]
    text = f"It held at most {size(held)}, {held / peak:.3f} times the live peak"
    if paging := figures.get("paging"):
        text += (
            f".\nA warm step copied {size(paging['step_to_card_bytes'])} of weights to the card, "
            f"of which {size(paging['step_late_bytes'])} came too late to hide behind other work"
        )
    elif "moved_bytes" in figures:
        text += f", and moved {size(figures['moved_bytes'])} of idle pages without copying a byte"
    return f"Finished all {figures['steps_done']} steps.\n{text}."


def _failure(job: live.Job, figures: Figures) -> str:
    held, used = figures["held_bytes_at_error"], figures["live_bytes_at_error"]
    first_sentences = ". ".join(figures["error"].splitlines()[0].split(". ")[:2]).rstrip(".")
    return (
        f"Ran out of memory in step {figures['steps_done'] + 1} of {job.steps}: {first_sentences}.\n"
        f"It held {size(held)}, of which {size(used)} was live and {size(held - used)} was free but unusable."
    )


def _say(text: str) -> None:
    print(text, flush=True)
