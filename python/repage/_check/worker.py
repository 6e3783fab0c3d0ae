"""A child process that imports torch once and then answers requests, each in a fork of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from repage import _build
from repage._check import stacks
from repage._faults import Fault

OVERRIDES = {
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or an import could start CUDA before a fork
    "HF_HUB_OFFLINE": "1",  # Transformers must download nothing
    "USE_HUB_KERNELS": "NO",
}
_LINES_OF_OUTPUT = 10


@contextlib.contextmanager
def start(module: Sequence[str], environment: Mapping[str, str]) -> Iterator[Callable[[Any], Any]]:
    """Runs `python -m` on a module that calls `serve`, and gives a function that asks it. Both speak JSON."""
    _build.adapter()
    stacks.PRINTER.build()
    ours, theirs = os.pipe()
    with (
        open(ours) as answers,
        tempfile.TemporaryFile("a+", errors="replace") as printed,
        subprocess.Popen(
            [sys.executable, "-m", *module, str(theirs)],
            env={**environment, **OVERRIDES},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=printed,
            pass_fds=[theirs],
            start_new_session=True,  # so that it can be ended with all its forks
        ) as worker,
    ):
        os.close(theirs)

        def ask(request: Any) -> Any:
            assert worker.stdin
            with contextlib.suppress(BrokenPipeError):
                worker.stdin.write(f"{json.dumps(request)}\n".encode())
            if answer := answers.readline():
                return json.loads(answer)
            printed.seek(0)
            cause = "".join(printed.readlines()[-_LINES_OF_OUTPUT:]).rstrip()
            raise Fault(f"The process that runs {module[0]} has ended:\n{cause}", "run `repage doctor`")

        try:
            yield ask
        finally:
            os.killpg(worker.pid, signal.SIGKILL)


def serve(answer: Callable[[Any], Any]) -> None:
    """The worker's end. `answer` must leave CUDA to its forks."""
    stacks.print_when_killed()
    with open(int(sys.argv.pop()), "w") as answers:
        os.register_at_fork(after_in_child=answers.close)  # or a fork that lingers would hide this one's end
        for line in sys.stdin:
            print(json.dumps(answer(json.loads(line))), file=answers, flush=True)
