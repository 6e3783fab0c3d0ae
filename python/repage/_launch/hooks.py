"""What `repage run` does in each process of the job, right after `import torch`."""

import os

from repage._diagnose.report import files
from repage._launch import switch
from repage._torch import adapter


def start() -> None:
    switch.check()
    try:
        adapter.install(by_command=True)
    except (RuntimeError, ValueError) as error:
        # An exception could be swallowed by an `except` around the import, and the job run without Repage.
        raise SystemExit(f"repage: {error}") from None
    if files.asks_for_anything(os.environ):
        from repage._diagnose.report import from_torch

        from_torch.start()
