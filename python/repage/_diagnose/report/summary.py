"""What `repage run --summary` says of a device."""

from collections.abc import Mapping

from repage._units import format_bytes


def describe(stats: Mapping[str, int]) -> str:
    return (
        f"peak live {format_bytes(stats['peak_live_bytes'])}, "
        f"peak held {format_bytes(stats['peak_held_bytes'])}, "
        f"{stats['moved_pages']} pages moved, "
        f"{stats['driver_nanoseconds'] / 1e6:.1f} ms in the driver, "
        f"{format_bytes(stats['peak_spilled_bytes'])} spilled"
    )
