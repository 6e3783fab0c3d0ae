"""The size of a card, as an argument of a command."""

import argparse
import re

_SMALLEST_CARD, _LARGEST_CARD = 2 << 20, 2 << 40


def card_size(text: str) -> int:
    """As in Repage's settings, GB means GiB, which is also what makers of cards mean by it."""
    found = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([mgt])(?:i?b)?\s*", text.lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size with a unit, such as 23.5GiB or 16000MiB")
    size = int(float(found[1]) * 1024 ** (2 + "mgt".index(found[2])))
    if not _SMALLEST_CARD <= size <= _LARGEST_CARD:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 2MiB and 2TiB")
    return size
