"""Runs the replay program of cpp/, which drives one real allocator through `CUDAAllocator`."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from repage import _build, _toolchain
from repage._faults import Fault
from repage_bench import progress, trace_text
from repage_bench.devices import ASYNC, EVERYWHERE, REPAGE, Allocator, Card, Device

SOURCES = Path(__file__).resolve().parent / "cpp"
REPLAY = _build.Target("replay", [SOURCES / "main.cpp", SOURCES / "intercept.cpp"], executable=True)

Figures = dict[str, Any]
"""What one run gave, under the names that docs/reference/formats.md lists."""


class Replayer:
    """One allocator on one device. Every run starts it afresh."""

    def __init__(self, allocator: Allocator, server: "subprocess.Popen[str]", errors: IO[str]) -> None:
        self.allocator = allocator
        self._server = server
        self._errors = errors

    def run(self, operations: Path, card: Card, *, lag: int = 0, detailed: bool = False) -> Figures:
        """Replays a file of `Trace.words`."""
        assert self._server.stdin and self._server.stdout
        with contextlib.suppress(BrokenPipeError):
            print(card.room, card.whole, int(detailed), lag, operations, file=self._server.stdin, flush=True)
        if answer := self._server.stdout.readline():
            return json.loads(answer)
        self._errors.seek(0)
        cause = "\n".join([line.rstrip() for line in self._errors if not line.startswith("frame #")][-10:])
        raise Fault(f"The replay on {self.allocator.label} failed:\n{cause}")


@contextlib.contextmanager
def replayer(allocator: Allocator, device: Device) -> Iterator[Replayer]:
    command = [str(REPLAY.build()), "simulated" if device.simulated else "gpu"]
    environment = device.environment() | allocator.environment()
    folders = [environment.get("LD_LIBRARY_PATH"), *map(str, _build.library_folders(_toolchain.find_torch()))]
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    if allocator is REPAGE:
        command.append(str(_build.adapter()))
    with (
        tempfile.TemporaryFile("a+", errors="replace") as errors,
        contextlib.suppress(BrokenPipeError),  # from closing the input of a server that has failed
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as server,
    ):
        yield Replayer(allocator, server, errors)


def allocators(device: Device) -> list[Allocator]:
    """cudaMallocAsync lives inside the driver: the simulator could only imitate it, and some GPUs lack it."""
    if device.simulated:
        return list(EVERYWHERE)
    with replayer(ASYNC, device) as probe, tempfile.NamedTemporaryFile() as file:
        file.write(trace_text.parse("probe", ["a 0 1 0"]).words)
        file.flush()
        try:
            probe.run(Path(file.name), Card.alone(1 << 60))
        except Fault as fault:
            progress.say(f"{fault}\nGoing on without {ASYNC.label}.")
            return list(EVERYWHERE)
    return [*EVERYWHERE, ASYNC]
