"""Reads the text format that `repage record` writes. docs/reference/formats.md describes it."""

from collections.abc import Callable, Iterable

from repage_bench.trace import Trace, TraceBuilder, TraceError

HEADER = "repage-trace"
VERSIONS = ("1", "2")  # the second added `e`
LONGEST_LINE = 4096

_FORMS = {
    "a": "a ID BYTES STREAM",
    "f": "f ID",
    "u": "u ID STREAM",
    "x": "x BYTES STREAM",
    "e": "e",
    "s": "s",
}
_WORDS = {kind: len(form.split()) for kind, form in _FORMS.items()}


def parse(name: str, lines: Iterable[str]) -> Trace:
    builder = TraceBuilder()
    actions: dict[str, Callable[..., None]] = {
        "a": builder.allocate,
        "f": builder.free,
        "u": builder.use,
        "x": builder.fail,
        "e": builder.empty_cache,
        "s": lambda: None,
    }
    headed = False
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > LONGEST_LINE:
                raise TraceError(f"it is longer than {LONGEST_LINE} characters")
            words = line.partition("#")[0].lower().split()
            if not words:
                continue
            if words[0] == HEADER:
                _check_header(words, headed)
            else:
                numbers = _numbers(words)
                actions[words[0]](*numbers)
            headed = True
        except TraceError as error:
            raise TraceError(f"line {number}, {line.strip()[:60]!r}: {error}") from None
    return builder.finish(name)


def _check_header(words: list[str], headed: bool) -> None:
    if headed:
        raise TraceError("a second trace starts here; keep each in a file of its own")
    if " ".join(words[1:]) not in VERSIONS:
        raise TraceError(
            f"this Repage reads the format up to version {VERSIONS[-1]}; a later one needs an upgrade"
        )


def _numbers(words: list[str]) -> list[int]:
    if len(words) != _WORDS.get(words[0]):
        forms = [_FORMS[words[0]]] if words[0] in _FORMS else _FORMS.values()
        raise TraceError(f"expected {' or '.join(f'`{form}`' for form in forms)}")
    for word in words[1:]:
        if not word.isdecimal():
            raise TraceError(f"{word[:30]!r} is not a whole number in plain digits")
    return [int(word) for word in words[1:]]
