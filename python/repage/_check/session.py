"""Starts the process that performs the checks, on the GPU or on the simulated device."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from repage import _build, _simulator
from repage._check import stacks
from repage._faults import Fault

Outcome = dict[str, Any]
"""One of {"figures": what the check returned}, {"skipped": the reason} and {"error": text}.

A rehearsal that had to leave a comparison out has "not_compared" beside its figures.
"""

# Each check chooses its own allocator and settings.
_SETTINGS = ("REPAGE", "REPAGE_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "CUDA_SIM_PRICES")
_OVERRIDES = {
    "CUDA_LAUNCH_BLOCKING": "0",  # several checks act while a kernel runs
    "PYTHONOPTIMIZE": "",  # it would remove the assertions
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or an import could start CUDA before a fork
    "HF_HUB_OFFLINE": "1",  # Transformers must download nothing
    "USE_HUB_KERNELS": "NO",
}
_LINES_OF_OUTPUT = 10


def environment(simulated: bool) -> dict[str, str]:
    result = {name: value for name, value in os.environ.items() if name not in _SETTINGS} | _OVERRIDES
    if simulated:
        result.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of real devices
        result |= _simulator.environment(80 << 30, devices=2, data=True, schedule="late")
    return result


@contextlib.contextmanager
def start(rehearsal: bool) -> Iterator[Callable[[str], Outcome]]:
    """Gives a function that performs one check."""
    _build.adapter()
    stacks.PRINTER.build()
    ours, theirs = os.pipe()
    with (
        open(ours) as answers,
        tempfile.TemporaryFile("a+", errors="replace") as printed,
        subprocess.Popen(
            [sys.executable, "-m", "repage._torch.checks", "rehearsal" if rehearsal else "gpu", str(theirs)],
            env=environment(rehearsal),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=printed,
            pass_fds=[theirs],
            start_new_session=True,  # so that it can be ended with all its forks
        ) as worker,
    ):
        os.close(theirs)

        def perform(name: str) -> Outcome:
            assert worker.stdin
            with contextlib.suppress(BrokenPipeError):
                worker.stdin.write(f"{name}\n".encode())
            if answer := answers.readline():
                return json.loads(answer)
            printed.seek(0)
            cause = "".join(printed.readlines()[-_LINES_OF_OUTPUT:]).rstrip()
            raise Fault(f"The process that performs the checks has ended:\n{cause}", "run `repage doctor`")

        try:
            yield perform
        finally:
            os.killpg(worker.pid, signal.SIGKILL)
