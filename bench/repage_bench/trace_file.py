"""Opens a trace by its contents: text or a snapshot, compressed or not."""

import contextlib
import dataclasses
import gzip
import io
import lzma
import zlib
from pathlib import Path
from typing import Any

from repage._diagnose.snapshot_file import FIRST_BYTE, SnapshotError
from repage._faults import Fault
from repage_bench import trace_snapshot, trace_text
from repage_bench.layout import Layout
from repage_bench.trace import Trace, TraceError

STORED = Path(__file__).parent / "traces"

_DECOMPRESSORS: dict[bytes, Any] = {b"\xfd7": lzma.open, b"\x1f\x8b": gzip.open}


def stored(program: str) -> Trace:
    """The trace of a built-in program."""
    return of_program(STORED / f"{program}.trace.xz", program)


def of_program(path: Path, program: str) -> Trace:
    (trace,) = load(path, program)
    assert isinstance(trace, Trace)
    return dataclasses.replace(trace, kind="program")


def load(path: Path, name: str, to_compare: bool = False) -> list[Trace | Layout]:
    """The file's trace. A snapshot has one for each device, or just a layout where it has no history.

    With `to_compare`, it also has just a layout where its history is too short to compare allocators on.
    """
    try:
        with contextlib.ExitStack() as files:
            file: Any = files.enter_context(open(path, "rb"))
            if decompress := _DECOMPRESSORS.get(file.peek(2)[:2]):
                file = files.enter_context(decompress(file))
            if file.peek(1).startswith(FIRST_BYTE):
                return trace_snapshot.parse(name, file, to_compare)
            text = files.enter_context(io.TextIOWrapper(file, encoding="utf-8-sig"))
            return [trace_text.parse(name, iter(lambda: text.readline(trace_text.LONGEST_LINE + 1), ""))]
    except (TraceError, SnapshotError) as error:
        raise Fault(f"{path}: {error}.") from None
    except UnicodeDecodeError:
        raise Fault(f"{path} is neither a trace in UTF-8 text nor a PyTorch memory snapshot.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise Fault(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
