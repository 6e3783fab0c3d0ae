"""Reads what `torch.cuda.memory._dump_snapshot` writes, without running any code from the pickle."""

import pickle
from typing import IO, Any, NoReturn

FIRST_BYTE = b"\x80"  # of every pickle that Python 3 writes by default; no text starts with it


class SnapshotError(ValueError):
    """The file is no sound snapshot. The message is a clause, to follow the file's name."""


class _PlainData(pickle.Unpickler):
    """A pickle can call only what it has looked up, and a snapshot looks nothing up."""

    def find_class(self, module: str, name: str) -> NoReturn:
        wanted = f"{module}.{name}"[:80]
        raise SnapshotError(f"it asks for the Python object {wanted!r}, which no snapshot does")


def load(file: IO[bytes]) -> Any:
    """Lists, dictionaries, strings and numbers, in any shape: take them apart with `field`."""
    try:
        return _PlainData(file).load()
    except SnapshotError:
        raise
    except Exception as error:  # pickle documents that damaged data may raise any exception
        raise SnapshotError(f"the pickle is damaged or cut short ({error})") from None


def field(record: Any, key: str, kind: type, where: str = "the snapshot") -> Any:
    """`record[key]`, which must be a `kind`. An integer must fit 64 bits, unsigned."""
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind) or (isinstance(value, int) and not 0 <= value < 1 << 64):
        raise SnapshotError(f"{where} has no valid {key!r}")
    return value
