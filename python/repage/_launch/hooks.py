"""What `repage run` does in each process of the job, right after `import torch`.

Importing this does not import torch, so a command can name these hooks without loading it.
"""

import os

from repage._diagnose.report import files
from repage._launch import switch
from repage._torch import adapter


def start(summary: bool = False) -> None:
    switch.check()
    try:
        adapter.install(by_command=True)
    except (RuntimeError, ValueError) as error:
        # An exception could be swallowed by an `except` around the import, and the job run without Repage.
        raise SystemExit(f"repage: {error}") from None
    destination = files.requested(os.environ)
    if summary or destination:
        from repage._diagnose.report import reporter

        reporter.start(summary, destination)


def start_with_summary() -> None:
    start(summary=True)
