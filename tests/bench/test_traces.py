"""Reading traces: the text format and PyTorch's snapshots."""

import gzip
import lzma
import os
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repage._faults import Fault
from repage_bench import trace_file
from repage_bench.layout import Layout
from repage_bench.trace import ALLOCATE, EMPTY_CACHE, FREE, USE, Trace

MIB = 1 << 20
CLEAN = "repage-trace 1\na 7 100 0\na 9 50 33\nu 7 33\nf 7\ns\na 7 10 0\nf 9\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "some.trace"

    def load(contents):
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return trace_file.load(path, "some")

    return load


def operations(trace):
    """(kind, slot, stream, size) of each."""
    pairs = zip(trace.words[::2], trace.words[1::2], strict=True)
    return [(rest >> 48, rest & 0xFFFFFFFF, rest >> 32 & 0xFFFF, size) for size, rest in pairs]


def check_playable(trace):
    """What the replay program takes on trust."""
    live, peak = {}, 0
    for kind, slot, stream, size in operations(trace):
        assert kind == EMPTY_CACHE or (slot in live) == (kind != ALLOCATE)
        assert stream < trace.streams
        if kind == ALLOCATE:
            live[slot] = size
            peak = max(peak, sum(live.values()))
        elif kind == FREE:
            assert live.pop(slot) == size
    assert peak == trace.peak_live > 0


def test_blocks_and_streams_are_numbered_densely(load):
    (trace,) = load(CLEAN)
    assert operations(trace) == [
        (ALLOCATE, 0, 0, 100),
        (ALLOCATE, 1, 1, 50),
        (USE, 0, 1, 0),
        (FREE, 0, 0, 100),
        (ALLOCATE, 0, 0, 10),
        (FREE, 1, 0, 50),
    ]
    assert (trace.peak_live, trace.streams, trace.notes) == (150, 2, ())


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.upper(),
        CLEAN.rstrip(),
        CLEAN.replace(" ", " \t").replace("\n", " \n\n  "),
        "# from rank 0\n" + CLEAN.replace("f 7", "f 7 # the input"),
        CLEAN.partition("\n")[2],
        lzma.compress(CLEAN.encode()),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_reads_the_same(load, contents):
    assert load(contents) == load(CLEAN)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a 1 5 0\n\nf 2\n", "line 3, 'f 2': block 2 is not live"),
        ("a 1 5 0\nf 1\nu 1 2\n", "line 3, 'u 1 2': block 1 is not live"),
        ("a 1 5 0\na 1 5 0\n", "line 2, 'a 1 5 0': block 1 is allocated again"),
        ("a 1 5 0\na 2 51", "line 2, 'a 2 51': expected `a ID BYTES STREAM`"),
        ("a 1 -5 0\n", "line 1, 'a 1 -5 0': '-5' is not a whole number"),
        ("a 1 1,024 0\n", "'1,024' is not a whole number"),
        ("import torch\n", "line 1, 'import torch': expected `a ID BYTES STREAM` or `f ID`"),
        ("repage-trace 3\n", "line 1, 'repage-trace 3': this Repage reads the format up to version 2"),
        ("a 1 5 0\ne 1\n", "line 2, 'e 1': expected `e`"),
        (CLEAN + CLEAN, "line 9, 'repage-trace 1': a second trace starts here"),
        (f"a 1 {1 << 70} 0\n", "more than 1 TiB is live"),
        (f"a 1 5 0\nx {1 << 70} 0\n", "past the limit of 1 TiB"),
        ("".join(f"a {i} 1 {i}\n" for i in range(300)), "line 257, 'a 256 1 256': there are more than 256"),
        ("a 1 " + "9" * 100_000, "longer than 4096 characters"),
        ("", "it holds no allocation"),
        (CLEAN.encode("utf-16"), "neither a trace in UTF-8 text nor"),
        (lzma.compress(CLEAN.encode())[:-20], "cannot be read"),
    ],
    ids=lambda _: "",
)
def test_a_bad_trace_is_refused_with_its_line(load, contents, message):
    with pytest.raises(Fault) as fault:
        load(contents)
    assert "some.trace" in str(fault.value) and message in str(fault.value)


def test_the_request_that_ended_a_run_is_replayed_and_earlier_failures_are_not(load):
    (trace,) = load("a 1 100 0\nx 9000 0\na 2 10 0\nf 2\nx 500 0\na 3 1 0\nf 1\n")
    assert trace.peak_live == 600
    assert [size for kind, *_, size in operations(trace) if kind == ALLOCATE] == [100, 10, 500, 1]
    assert "failed request for 500 bytes" in trace.notes[0] and trace.notes[1].endswith("left out: 1.")


def test_a_failure_that_the_program_went_on_from_is_left_out(load):
    (trace,) = load("x 9000 0\n" + "a 1 10 0\nf 1\n" * 101)
    assert trace.peak_live == 10


@pytest.mark.parametrize("header", ["repage-trace 2\n", ""])
def test_empty_cache_is_an_operation(load, header):
    (trace,) = load(header + "a 1 100 0\nf 1\n E \r\na 1 5 0\n")
    assert [kind for kind, *_ in operations(trace)] == [ALLOCATE, FREE, EMPTY_CACHE, ALLOCATE]


def test_a_stored_trace_has_its_recorded_peak():
    assert trace_file.stored("graph_sage").peak_live == 14_234_886_088


@st.composite
def valid_lines(draw):
    lines, live = ["a 99 1 0"], set()
    steps = st.tuples(st.integers(0, 5), st.sampled_from("ffuxe"), st.integers(0, 1 << 30), st.integers(0, 3))
    for block, kind, size, stream in draw(st.lists(steps, max_size=40)):
        if kind in "xe":
            lines.append(f"x {size} {stream}" if kind == "x" else "e")
        elif block not in live:
            lines.append(f"a {block} {size} {stream}")
            live.add(block)
        else:
            lines.append(f"f {block}" if kind == "f" else f"u {block} {stream}")
            live -= {block} if kind == "f" else set()
    return lines


@given(valid_lines())
def test_any_valid_trace_is_playable(load, lines):
    (trace,) = load("\n".join(lines))
    check_playable(trace)
    failures = sum(line.startswith("x") for line in lines)
    assert trace.operations == len(lines) - failures + 2 * bool(failures)


@given(
    valid_lines(), st.integers(0, 500), st.integers(0, 12), st.binary(max_size=4) | st.text().map(str.encode)
)
def test_a_damaged_trace_is_playable_or_refused(load, lines, at, length, noise):
    text = "\n".join(lines).encode()
    at = 1 + at % len(text)
    try:
        check_playable(*load(text[:at] + noise + text[at + length :]))
    except Fault as fault:
        assert "some.trace" in str(fault)


# ---- Snapshots ----


def entry(action, address, size, stream=0):
    return {"action": action, "addr": address, "size": size, "stream": stream, "frames": []}


def segment(address, size, state="active_allocated", device=0):
    block = {"size": size + 512, "requested_size": size, "state": state}
    return {"device": device, "address": address, "stream": 0, "blocks": [block]}


def snapshot(*histories, segments=()):
    return pickle.dumps({"segments": list(segments), "device_traces": list(histories)})


HISTORY = [
    entry("segment_alloc", 4096, 1 << 21),
    entry("alloc", 4096, 100),
    entry("free_requested", 4096, 100),
    entry("alloc", 8192, 30, stream=77),
    entry("free_completed", 4096, 100),
    {"action": "oom", "size": 1000, "stream": 0, "device_free": 5},
]


def test_a_snapshot_frees_a_block_when_its_streams_have_let_go(load):
    (trace,) = load(snapshot(HISTORY, segments=[segment(8192, 30)]))
    assert trace.words == load("a 1 100 0\na 2 30 1\nf 1\nx 1000 0")[0].words


def test_blocks_older_than_the_history_come_first(load):
    segments = [segment(8192, 30), segment(512, 7), segment(1024, 9, "inactive"), segment(512, 11, device=1)]
    trace, other = load(snapshot(HISTORY[2:5], segments=segments))
    assert (trace.name, other.name, other.live_bytes) == ("some", "some (device 1)", 11 + 512)
    assert trace.words == load("a 0 7 0\na 1 100 0\na 2 30 1\nf 1")[0].words
    assert "older than the history: 2" in trace.notes[0]


def test_each_device_with_history_is_a_trace(load):
    traces = load(snapshot(HISTORY, [], HISTORY[:2]))
    assert [(each.name, each.peak_live) for each in traces] == [
        ("some (device 0)", 1030),
        ("some (device 2)", 100),
    ]


def history(text):
    """From words such as "segment_free:20@main": an action, its size, and the function on its stack."""
    entries, live = [], []
    for number, word in enumerate(text.split(), 1):
        action, size, function = re.fullmatch(r"(\w+):(\d+)@?(\w*)", word).groups()
        live += [number] if action == "alloc" else []
        address = live.pop() if action == "free_completed" else number
        entries.append(
            entry(action, address, int(size)) | {"frames": [{"name": function}] if function else []}
        )
    return entries


@pytest.mark.parametrize(
    ("after", "calls", "unsure"),
    [
        ("segment_free:20@empty_cache segment_free:20@empty_cache segment_alloc:50@f alloc:50@f", 1, False),
        ("segment_unmap:40@empty_cache segment_map:50@f alloc:50@f", 1, False),
        ("segment_free:40@empty_cache oom:90@f", 1, False),
        ("segment_free:40@f segment_alloc:50@f alloc:50@f", 0, False),  # a retry
        ("segment_free:40@f oom:90@f", 0, False),
        ("segment_unmap:20@f free_completed:1 segment_map:20@f alloc:20@f", 0, False),  # Repage moves pages
        # With context="alloc", a release has its segment's stack. But the card once held 100.
        ("segment_free:40@f segment_alloc:20@f alloc:20@f", 1, False),
        # Without stacks.
        ("segment_free:40", 1, False),
        ("segment_free:40 alloc:1", 1, False),
        ("segment_free:40 free_completed:1 segment_alloc:90 alloc:90", 1, False),
        ("segment_unmap:40 segment_map:20 alloc:20", 1, False),
        ("segment_free:40 oom:90", 0, False),
        ("segment_free:40 segment_alloc:50 alloc:50", 0, True),
        ("segment_unmap:20 segment_map:20 alloc:20", 0, True),
    ],
)
def test_releases_that_no_request_caused_are_empty_cache(load, after, calls, unsure):
    before = "segment_alloc:100 alloc:1 segment_free:40 alloc:1 "
    (trace,) = load(snapshot(history(before + after)))
    kinds = [kind for kind, *_ in operations(trace)]
    assert kinds[:3] == [ALLOCATE, EMPTY_CACHE, ALLOCATE] and kinds[3:].count(EMPTY_CACHE) == calls
    assert any("Flushes of the cache that are not replayed: 1." in note for note in trace.notes) == unsure


def test_a_snapshot_without_history_gives_its_layout(load):
    def laid_out(address, *sizes, **fields):
        """In MiB, and negative for a free block."""
        blocks = [
            {"size": abs(size) * MIB, "state": "active_allocated" if size > 0 else "inactive"}
            for size in sizes
        ]
        return {"device": 0, "address": address * MIB, "stream": 0, "blocks": blocks, **fields}

    segments = [
        laid_out(0, 1, -6, 12, -1, segment_pool_id=(0, 0)),  # of the 6, the pages at 2 and 4 are whole
        laid_out(20, -30),
        laid_out(50, 2, -8, segment_pool_id=(1, 0)),
    ]
    expected = Layout("some", *(size * MIB for size in (60, 15, 30, 7, 8, 4)))
    assert load(pickle.dumps(segments)) == [expected]
    assert load(snapshot([], segments=segments)) == [expected]
    assert load(snapshot([entry("snapshot", 0, 5), entry("segment_free", 0, 5)], segments=segments)) == [
        expected
    ]


def test_no_code_runs_from_a_pickle(load, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(Fault, match=r"Python object 'posix\.mkdir'"):
        load(snapshot([MakesAFolder()]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (snapshot([]), "no memory and no history.*_record_memory_history"),
        (pickle.dumps({"weights": [1]}), "the snapshot has no valid 'segments'"),
        (snapshot(HISTORY)[:-30], "damaged or cut short"),
        (snapshot([entry("alloc", 1, -5)]), "entry 0 of device 0 has no valid 'size'"),
        (snapshot(HISTORY[:2] * 2), "entry 3 of device 0: block 0x1000 is allocated again"),
    ],
    ids=lambda _: "",
)
def test_a_bad_snapshot_is_refused(load, contents, message):
    with pytest.raises(Fault, match=message):
        load(contents)


@given(valid_lines(), st.integers(0, 40))
def test_a_history_cut_anywhere_keeps_what_is_live_at_its_end(load, lines, cut):
    history, live = [], {}
    for kind, block, *rest in (line.split() for line in lines if line != "e"):
        if kind == "a":
            live[int(block)] = int(rest[0])
            history.append(entry("alloc", int(block), int(rest[0])))
        elif kind == "f":
            history.append(entry("free_completed", int(block), live.pop(int(block))))
    (trace,) = load(
        snapshot(history[cut % len(history) :], segments=[segment(*each) for each in live.items()])
    )
    check_playable(trace)
    assert sum(size if kind == ALLOCATE else -size for kind, *_, size in operations(trace)) == sum(
        live.values()
    )


@given(
    st.data(),
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.lists(st.integers(), max_size=2),
)
def test_a_snapshot_with_any_wrong_field_is_playable_or_refused(load, data, wrong):
    whole = pickle.loads(snapshot(HISTORY, segments=[segment(512, 7)]))
    records = [whole, *whole["device_traces"][0], whole["segments"][0], whole["segments"][0]["blocks"][0]]
    record = data.draw(st.sampled_from(records))
    record[data.draw(st.sampled_from(sorted(record)))] = wrong
    try:
        for each in load(pickle.dumps(whole)):
            if isinstance(each, Trace):
                check_playable(each)
    except Fault as fault:
        assert "some.trace" in str(fault)
