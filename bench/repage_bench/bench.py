"""`repage bench`: replays traces, or runs whole programs, on Repage and on PyTorch's own allocators."""

import argparse
import contextlib
import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path

from repage import _settings
from repage._commands.sizes import card_size
from repage._faults import Fault
from repage_bench import devices, live, patterns, prices, programs, progress, report, step_time, trace_file
from repage_bench.layout import Layout
from repage_bench.measure import LAG, TIGHT, Method, measure
from repage_bench.paging import command as paging
from repage_bench.replay import Figures, allocators, replayer
from repage_bench.trace import Trace

_NAMES = [*programs.ALL, *patterns.PATTERNS]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "subjects",
        nargs="*",
        metavar="TRACE",
        help="a trace, a PyTorch memory snapshot, or a program's name (default: the nine built-in programs)",
    )
    add(
        "-o",
        "--output",
        default="repage-bench",
        metavar="NAME",
        help="write NAME.json and NAME.png (default: %(default)s)",
    )
    add(
        "--card",
        type=card_size,
        metavar="SIZE",
        help="also say whether each trace fits in this much memory, such as 23.5GiB",
    )
    add(
        "--late",
        type=_whole(0, 1_000_000),
        metavar="N",
        help=f"streams finish their work N operations late; with 0 they are always idle (default: {LAG})",
    )
    devices.add_argument(
        parser,
        "simulated, since a replay fills the card; for --step-time and --paging, the GPU if there is one",
    )
    add(
        "--prices",
        metavar="FILE",
        help="model driver time with the latencies from `repage check`, or with those of a machine: "
        f"{' or '.join(prices.MACHINES)} (default: {prices.DEFAULT})",
    )
    add("--held-out", action="store_true", help="take the four programs that the policy was not tuned on")
    add("--patterns", action="store_true", help="take the six programs that leave small blocks among large")
    add(
        "--seed",
        type=_whole(0, 1 << 32),
        help="record the programs afresh with this seed, instead of using stored traces",
    )
    add("--steps", type=_whole(1, 10_000), help="of each program that is recorded or run (default: 30)")
    add("--step-time", action="store_true", help="run the programs themselves, for step time and peak memory")
    add(
        "--repeats",
        type=_whole(1, 100),
        metavar="N",
        help="keep the best of N timings (default: 3; for --step-time, 1)",
    )
    add = parser.add_argument_group("with --step-time").add_argument
    add(
        "--card-ratios",
        type=_ratios,
        metavar="R,...",
        help=f"the smaller cards, as multiples of peak live, such as 1.05,0.7 (default: {TIGHT})",
    )
    add(
        "--settings",
        action="append",
        default=[],
        help="also run Repage with these settings, such as spill:auto; it can be repeated",
    )
    add("--time-limit", type=_whole(1, 86_400), metavar="SECONDS", help="stop any run that takes longer")
    add(
        "--survey", action="store_true", help="run a fixed choice of programs and cards, in about ten minutes"
    )
    paging.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if paging.is_chosen(arguments):
        return paging.run(arguments)
    subjects = [*arguments.subjects, *(programs.HELD_OUT if arguments.held_out else ())]
    subjects += patterns.PATTERNS if arguments.patterns else ()
    _refuse_options_that_do_not_apply(arguments, subjects)
    subjects = list(dict.fromkeys(subjects or programs.BUILT_IN))
    output = report.Output(arguments.output)
    device = devices.choose(arguments.device or (None if arguments.step_time else "simulated"))
    if arguments.prices:
        if arguments.step_time or not device.simulated:
            raise Fault("--prices applies to replays on the simulated device, where driver time is modelled.")
        device = dataclasses.replace(device, prices=prices.choose(arguments.prices))
    repeats = arguments.repeats or (1 if arguments.step_time else 3)
    lag = arguments.late if arguments.late is not None else 0 if arguments.step_time else LAG
    results = report.begin(device, lag=lag, repeats=repeats, card=arguments.card)
    if arguments.step_time:
        return _time_programs(_trials(subjects, arguments), device, results, output)
    found = _traces(subjects, arguments)
    results["layouts"] = [dataclasses.asdict(each) for each in found if isinstance(each, Layout)]
    if traces := [each for each in found if isinstance(each, Trace)]:
        method = Method(lag, repeats, arguments.card, on_gpu=not device.simulated)
        results["traces"] = _replay(traces, device, method)
    output.write(results)
    return 0


def _refuse_options_that_do_not_apply(arguments: argparse.Namespace, subjects: list[str]) -> None:
    chosen = arguments.card_ratios or arguments.settings or arguments.time_limit
    if (chosen or arguments.survey) and not arguments.step_time:
        raise Fault("--card-ratios, --settings, --time-limit and --survey apply only to --step-time.")
    if arguments.step_time and (arguments.card or arguments.late):
        raise Fault("--card and --late apply to replays, not to --step-time.", "use --card-ratios for a card")
    if arguments.survey and (chosen or subjects or arguments.steps):
        raise Fault("--survey chooses its own programs, steps, cards, settings and time limits.")


def _ratios(text: str) -> list[float]:
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch(r"\d*\.?\d{1,4}", it) and 0.1 <= float(it) <= 10 for it in words):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of numbers from 0.1 to 10, such as 1.05,0.7"
        )
    return list(dict.fromkeys(map(float, words)))


def _whole(least: int, most: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
        return int(text)

    return whole_number


def _job(name: str, arguments: argparse.Namespace) -> live.Job:
    return live.Job(name, arguments.steps or 30, _seed(arguments))


def _seed(arguments: argparse.Namespace) -> int:
    return 1 if arguments.seed is None else arguments.seed


def _traces(subjects: list[str], arguments: argparse.Namespace) -> list[Trace | Layout]:
    """Reads every file before anything slow begins, so that a bad one is reported at once."""
    names = [each for each in subjects if each in _NAMES and not os.path.isfile(each)]
    afresh = arguments.seed is not None or arguments.steps is not None
    if afresh and not names:
        raise Fault("--seed and --steps apply to programs, and only files were given.")
    recorded = [name for name in names if name in programs.ALL and (afresh or name not in programs.BUILT_IN)]
    if arguments.steps is not None and not recorded:
        raise Fault("--steps does not apply to patterns, which have a fixed length.")
    found = {subject: _load(subject, subjects) for subject in subjects if subject not in names}
    for name in names:
        if name in patterns.PATTERNS:
            found[name] = [patterns.trace(name, _seed(arguments))]
        elif name not in recorded:
            found[name] = [trace_file.stored(name)]
    if recorded:
        live.check_ready(recorded)
    for name in progress.each(recorded, lambda name: f"recording {name}"):
        found[name] = [live.trace(_job(name, arguments))]
    return [trace for subject in subjects for trace in found[subject]]


def _load(subject: str, subjects: list[str]) -> list[Trace | Layout]:
    path = Path(subject)
    if not os.path.lexists(path):
        raise Fault(f"{subject!r} is neither a file nor a program.", f"the programs are {', '.join(_NAMES)}")
    unique = sum(Path(other).name == path.name for other in subjects) == 1
    return trace_file.load(path, path.name if unique else subject, to_compare=True)


def _replay(traces: list[Trace], device: devices.Device, method: Method) -> list[Figures]:
    with contextlib.ExitStack() as stack:
        replayers = [stack.enter_context(replayer(allocator, device)) for allocator in allocators(device)]
        shown = progress.each(
            traces, lambda trace: f"replaying {trace.name!r}, {trace.operations:,} operations"
        )
        return [measure(trace, replayers, method) for trace in shown]


def _trials(names: list[str], arguments: argparse.Namespace) -> list[step_time.Trial]:
    if arguments.survey:
        return step_time.survey(_seed(arguments))
    if unknown := [name for name in names if name not in programs.ALL]:
        raise Fault(
            f"--step-time runs programs that compute, and {unknown[0]!r} is not one.",
            f"choose from {', '.join(programs.ALL)}",
        )
    settings = list(dict.fromkeys(filter(None, map(str.strip, arguments.settings))))
    cards, seconds = arguments.card_ratios or [TIGHT], arguments.time_limit or 0
    return [step_time.Trial(_job(name, arguments), cards, settings, seconds) for name in names]


def _time_programs(
    trials: list[step_time.Trial], device: devices.Device, results: Figures, output: report.Output
) -> int:
    for settings in ("", *trials[0].settings):
        _settings.check(settings)
    live.check_ready(trial.job.program for trial in trials)
    try:
        for program in step_time.run(trials, allocators(device), device, results["repeats"]):
            results["programs"].append(program)
    finally:  # what was measured before a Ctrl-C is kept
        if results["programs"]:
            output.write(results)
    return int(any(map(step_time.has_a_fault, results["programs"])))
