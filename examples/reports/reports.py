"""Four public out-of-memory reports, and the card that each ran on. programs.py has their programs."""

from dataclasses import dataclass

GIB = 1 << 30
SPILL = "spill:32GiB"


@dataclass(frozen=True)
class Report:
    title: str
    story: str
    card: int
    outside: int  # held by CUDA's context, libraries and other programs


REPORTS = {
    "openfold": Report(
        "OpenFold",
        "Fine-tuning failed on 1.95 GiB, with 1.90 GiB free and 1.44 GiB cached.",
        card=int(39.5 * GIB),
        outside=int(0.88 * GIB),
    ),
    "graphsage": Report(
        "GraphSAGE",
        "Training on a whole graph failed on 11.02 GiB, with 8.01 GiB free and 0.80 GiB cached.",
        card=int(39.5 * GIB),
        outside=int(1.46 * GIB),
    ),
    "pegasus": Report(
        "Pegasus",
        "Fine-tuning failed on 12 MiB, with almost nothing cached and 2.7 GiB held outside PyTorch.",
        card=10 * GIB,
        outside=int(2.7 * GIB),
    ),
    "protenix": Report(
        "Protenix",
        "Training stopped to evaluate, and one long sample asked for 22 GiB at once.",
        card=79 * GIB,
        outside=int(1.5 * GIB),
    ),
}
