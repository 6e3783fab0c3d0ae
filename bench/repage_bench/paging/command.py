"""The options of `repage bench --paging`, and its course."""

import argparse
import importlib.util
from dataclasses import replace

from repage import _settings
from repage._faults import Fault
from repage_bench import devices, live, progress, report
from repage_bench.paging import contest, reported, runner, runs, validation
from repage_bench.replay import Figures

# `spill:auto` would go by this machine's memory, which the simulated device does not use.
_SPILL = {True: "spill:256GiB", False: "spill:auto"}
_MODELLED = "modelled for an H100 80GB HBM3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "step time on a card smaller than the peak",
        f"It also takes --card-ratios (default: {','.join(map(str, contest.CARDS))}), --steps (default: "
        f"{runs.Run.steps}, of which {runs.WARM_UP} are the warm-up), --settings, --time-limit and --seed.",
    ).add_argument
    add(
        "--paging",
        action="store_true",
        help="measure it on the GPU, or model it if there is none "
        f"(default programs: {', '.join(contest.PEERS)} and, in a checkout, the four reports)",
    )
    add(
        "--contestants",
        type=_contestants,
        metavar="NAME,...",
        help=f"some of {', '.join(contest.CONTESTANTS)} (default: all that are installed)",
    )
    add(
        "--validate",
        nargs="*",
        choices=list(validation.PARTS),
        metavar="PART",
        help=f"compare the model with an H100: some of {', '.join(validation.PARTS)} (default: all)",
    )


def is_chosen(arguments: argparse.Namespace) -> bool:
    if (arguments.contestants or arguments.validate is not None) and not arguments.paging:
        raise Fault("--contestants and --validate apply only to --paging.")
    return arguments.paging


def run(arguments: argparse.Namespace) -> int:
    _refuse_options_that_do_not_apply(arguments)
    return _compete(arguments) if arguments.validate is None else _validate(arguments)


def _compete(arguments: argparse.Namespace) -> int:
    names = _programs(arguments.subjects)
    output, device = report.Output(arguments.output), devices.choose(arguments.device)
    settings = ",".join(filter(None, [_SPILL[device.simulated], *map(str.strip, arguments.settings)]))
    _settings.check(settings)
    chosen = contest.Contest(
        arguments.card_ratios or contest.CARDS, _installed(arguments.contestants), settings
    )
    live.check_ready(name for name in names if name not in reported.cards())
    base = runs.Run(
        "", device.simulated, arguments.steps or runs.Run.steps, seconds=arguments.time_limit or 0
    )
    base = base if arguments.seed is None else replace(base, seed=arguments.seed)

    results = report.begin(device, lag=0, repeats=1, card=None)
    source = _MODELLED if device.simulated else f"measured on {device.name}"
    found: list[Figures] = []
    results["paging"] = {"source": source, "settings": settings, "programs": found}
    imports = [*names, *(peer for name in names for peer in chosen.peers(name) if peer == "accelerate")]
    try:
        with runner.start(device, imports) as ask:
            for name in progress.each(names, lambda it: f"{it}, {source}"):
                found.append(chosen.results(replace(base, program=name), ask))
    finally:  # what was measured before a Ctrl-C is kept
        if found:
            output.write(results)
    return int(any(map(contest.has_a_fault, found)))


def _validate(arguments: argparse.Namespace) -> int:
    parts, output = (
        list(dict.fromkeys(arguments.validate or validation.PARTS)),
        report.Output(arguments.output),
    )
    names = validation.PROGRAMS if "trial" in parts else []
    imports = [*names, *_installed(["accelerate"])] if names else []
    live.check_ready(names)
    with runner.start(devices.SIMULATED, imports) as ask:
        shown = progress.each(parts, lambda it: f"modelling {it}")
        rows = [row for part in shown for row in validation.PARTS[part](ask)]
    output.write(report.begin(devices.SIMULATED, lag=0, repeats=1, card=None) | {"validation": rows})
    return int(not validation.holds(rows))


def _refuse_options_that_do_not_apply(arguments: argparse.Namespace) -> None:
    for option in ("step_time", "survey", "card", "late", "prices", "held_out", "patterns", "repeats"):
        if (value := getattr(arguments, option)) is not None and value is not False:
            raise Fault(f"--{option.replace('_', '-')} does not apply to --paging.")
    choices = ("subjects", "contestants", "card_ratios", "settings", "steps", "seed", "time_limit")
    if arguments.validate is not None and (
        arguments.device == "gpu" or any(getattr(arguments, it) for it in choices)
    ):
        raise Fault("--validate models fixed runs, and takes no programs, cards, settings or GPU.")
    if arguments.steps and arguments.steps <= runs.WARM_UP:
        raise Fault(f"--steps must be more than the {runs.WARM_UP} of the warm-up.")


def _programs(subjects: list[str]) -> list[str]:
    usual = [*contest.PEERS, *reported.cards()]
    known = [*usual, *contest.OTHER_PROGRAMS]
    if unknown := [name for name in subjects if name not in known]:
        raise Fault(f"--paging has no program {unknown[0]!r}.", f"choose from {', '.join(known)}")
    return list(dict.fromkeys(subjects or usual))


def _contestants(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if not names or not set(names) <= set(contest.CONTESTANTS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(contest.CONTESTANTS)}")
    return names


def _installed(wanted: list[str] | None) -> list[str]:
    if importlib.util.find_spec("accelerate"):
        return wanted or list(contest.CONTESTANTS)
    if wanted and "accelerate" in wanted:
        raise Fault("Accelerate is not installed.", "pip install accelerate")
    return wanted or [it for it in contest.CONTESTANTS if it != "accelerate"]
