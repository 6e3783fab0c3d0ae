"""Byte counts for people."""

GIB = 1 << 30
UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": GIB, "TiB": 1 << 40}


def format_bytes(count: int) -> str:
    """Such as "1.50 GiB", as PyTorch writes it."""
    unit = max((unit for unit in UNITS if UNITS[unit] <= count), key=UNITS.__getitem__, default="bytes")
    return f"{count} bytes" if unit == "bytes" else f"{count / UNITS[unit]:.2f} {unit}"
