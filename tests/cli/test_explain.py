"""`repage explain` on PyTorch's messages, as they are worded and as logs mangle them."""

import itertools
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repage._cli import main
from repage._explain import advice, log
from repage._explain.verdict import Cause, judge
from repage._explain.wordings import Figures, NoFigures

MIB, GIB = 1 << 20, 1 << 30


def size(count):
    """PyTorch's format_size."""
    if count <= 1024:
        return f"{count} bytes"
    unit, name = (1024, "KiB") if count <= MIB else (MIB, "MiB") if count <= GIB else (GIB, "GiB")
    return f"{count / unit:.2f} {name}"


def torch_1_9(f):
    allowed = f"{size(f.limit)} allowed; " if f.limit else ""
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {size(f.request)} (GPU {f.device}; "
        f"{size(f.total)} total capacity; {size(f.allocated)} already allocated; {size(f.free)} free; "
        f"{allowed}{size(f.allocated + f.cached)} reserved in total by PyTorch)"
    )


def torch_1_13(f):
    hint = " If reserved memory is >> allocated memory try setting max_split_size_mb to avoid fragmentation."
    return torch_1_9(f).replace("RuntimeError", "torch.cuda.OutOfMemoryError") + hint


def torch_2_8(f):
    own = (
        f"Including non-PyTorch memory, this process has {size(f.process)} memory in use. "
        if f.process
        else ""
    )
    allowed = f"{size(f.limit)} allowed; " if f.limit else ""
    pools = f"with {size(f.pooled)} allocated in private pools (e.g., CUDA Graphs), " if f.pooled else ""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size(f.request)}. GPU {f.device} "
        f"has a total capacity of {size(f.total)} of which {size(f.free)} is free. Process 4242 has 4.00 MiB "
        f"memory in use. {own}{allowed}Of the allocated memory {size(f.allocated)} is allocated by PyTorch, "
        f"{pools}and {size(f.cached)} is reserved by PyTorch but unallocated. "
        "If reserved but unallocated memory is large "
        "try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )


def torch_2_1(f):
    return torch_2_8(f).replace("capacity", "capacty")


def malloc_async(f):
    return (
        f"torch.OutOfMemoryError: Allocation on device {f.device} would exceed allowed memory. "
        "(out of memory)\n"
        f"Currently allocated     : {size(f.allocated)}\nRequested               : {size(f.request)}\n"
        f"Device limit            : {size(f.total)}\nFree (according to CUDA): {size(f.free)}\n"
        "PyTorch limit (set by user-supplied memory fraction)\n                        : 17179869184.00 GiB"
    )


def repage(f, short):
    outside = f.total - f.free - f.allocated - f.cached
    return (
        f"CUDA out of memory. Tried to allocate {size(f.request)}. Repage is {short} GiB short on GPU 0, "
        f"whose {size(f.total)} are:\n  {size(f.allocated)} live, 0 bytes waiting on other streams, 0 bytes "
        f"held by graphs and pools,\n  {size(f.cached)} stranded in partly used pages, 0 bytes idle, "
        f"{size(outside)} used outside Repage, {size(f.free)} free.\n"
    )


def repage_under_pytorch(f, short):
    """The same account, after PyTorch's own sentences."""
    opening = (
        f"GPU 0 has a total capacity of {size(f.total)} of which {size(f.free)} is free. Of the allocated "
        f"memory {size(f.allocated)} is allocated by PyTorch, and {size(f.cached)} is reserved by PyTorch "
        "but unallocated.\n"
    )
    return repage(f, short).replace("Repage is", opening + "Repage is")


def card(request, free, allocated, cached, outside=0.5, **more):
    """Figures from sizes in GiB."""
    total = free + allocated + (cached or 0) + outside
    sizes = {
        "request": request,
        "total": total,
        "free": free,
        "allocated": allocated,
        "cached": cached,
        **more,
    }
    return Figures(device=0, **{name: gib and round(gib * GIB) for name, gib in sizes.items()})


def contents(text):
    return [message.content for message in log.messages(text.split("\n"))]


def explain(text, tmp_path, capsys, encoding="utf-8"):
    (tmp_path / "job.log").write_bytes(text.encode(encoding))
    assert main(["explain", str(tmp_path / "job.log")]) == 0
    return capsys.readouterr().out


WORDINGS = [torch_1_9, torch_1_13, torch_2_1, torch_2_8]
EXAMPLE = card(2, 1.5, 35, 3)
quarters = st.integers(0, 160).map(lambda count: count / 4)  # two decimals write these exactly
states = st.builds(card, quarters.filter(bool), quarters, quarters, quarters, quarters)
prefixes = st.sampled_from(
    [
        "[rank{}]: ",
        "[default{0}]:[rank{0}]: ",
        "{}: ",
        "[1,{}]<stderr>:",
        "gpu-node-{}: ",
        "trainer-{}  | ",
        "\x1b[36m(RayTrainWorker pid=77{}, ip=10.0.0.2)\x1b[0m ",
        "(VllmWorker rank={0} pid=90{0}) ERROR 05-01 12:00:07 [core.py:387] ",
        "2025-03-01T10:11:12.1234567Z [rank{}]: ",
    ]
)


def wrap(text, width, at_words):
    return (
        textwrap.wrap(text, width) if at_words else [text[i : i + width] for i in range(0, len(text), width)]
    )


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize(
    ("figures", "headline"),
    [
        pytest.param(card(1.95, 1.90, 35.28, 1.44, 0.77), "fragmentation", id="openfold"),
        pytest.param(card(11.02, 8.01, 29.23, 0.80, 1.55), "true shortfall of 2.21 GiB", id="graphsage"),
        pytest.param(card(35.60, 26.16, 11.97, 40.69), "fragmentation", id="video_inference"),
        pytest.param(card(2.51, 0.28, 6.25, 7.66, 1.58), "fragmentation", id="conformer"),
        pytest.param(card(22.78, 12.73, 9.08, 9.35), "true shortfall of 716.80 MiB", id="segmentation"),
        pytest.param(card(12 / 1024, 0, 7.29, 0.01, 2.7), "memory held outside PyTorch", id="pegasus"),
        pytest.param(
            card(12 / 1024, 0, 7.23, 0.07, 2.7), "memory held outside PyTorch", id="a_few_cached_crumbs"
        ),
        pytest.param(card(1, 0.25, 76, 0.5, 2.5), "true shortfall of 256.00 MiB", id="usual_overhead"),
        pytest.param(card(2, 3, 1, 0.5, 1.5), "memory held outside PyTorch", id="free_but_refused"),
        pytest.param(card(2, 30, 9, 0.5, 9, limit=10), "true shortfall of 1.00 GiB", id="fraction"),
        pytest.param(card(2, 30, 6, 3.5, limit=10), "fragmentation", id="fragmented_under_a_fraction"),
        pytest.param(card(2, 0, 19, 3, -14), "true shortfall of 13.00 GiB", id="overflowed_on_windows"),
    ],
)
def test_verdicts(figures, headline, wording, tmp_path, capsys):
    assert explain(wording(figures), tmp_path, capsys).startswith(f"line 1: {headline}\n")


def test_a_whole_report(tmp_path, capsys):
    short = torch_2_8(card(4, 0.5, 38, 1, pooled=2))
    text = f"epoch 1\n[rank0]: {torch_2_8(EXAMPLE)}\n[rank1]: {short}\n[rank1]: {short}\n"
    assert explain(text, tmp_path, capsys) == textwrap.dedent("""\
        line 2, rank0: fragmentation
          Asked for 2.00 GiB on GPU 0 of 40.00 GiB: 35.00 GiB allocated, 3.00 GiB cached, 512.00 MiB outside \
PyTorch, 1.50 GiB free.
          Free and cached memory together hold the request, with 2.50 GiB to spare.
          Repage cures this: start the job with `repage run`.
        line 3, rank1 (and 1 more like it): true shortfall of 2.50 GiB
          Asked for 4.00 GiB on GPU 0 of 40.00 GiB: 38.00 GiB allocated, 1.00 GiB cached, 512.00 MiB outside \
PyTorch, 512.00 MiB free.
          No allocator can fit this. Use less, or run slower with `repage run --spill 4GiB`.
          CUDA graphs and private pools keep 2.00 GiB of the allocated memory idle.
        """)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (torch_2_8(card(1, 0.25, 75, 0.25, 3, process=76)), "other processes hold 2.25 GiB"),
        (torch_2_8(card(1, 0.25, 38, 1)), "too close to promise a cure"),
        (torch_2_8(card(2, 30, 9, 0.5, limit=10)), "holds the job to 10.00 GiB"),
        (malloc_async(card(3, 0.25, 21, None, 0.75)), "true shortfall of at least 2.00 GiB"),
        (malloc_async(card(3, 0.25, 2, None, 20)), "undecided"),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", "more than an exabyte"),
        ("CUDA out of memory. Allocation was preemptively rejected because it would", "refused in advance"),
        (repage(card(2, 1.5, 35, 3), short="0.50"), "true shortfall of 512.00 MiB"),
        (repage(card(2, 1.5, 5, 0, 30), short="0.50"), "memory held outside PyTorch"),
        (repage(card(2, 10, 5, 0, 30), short="1.00"), "true shortfall of 1.00 GiB"),
        ("CUDA out of memory. Tried to allocate 2.00 MiB. Other programs have left no room", "held outside"),
        ("CUDA out of memory. Tried to allocate 2.00 MiB. Repage: no addresses", "names the cause"),
        ("RuntimeError: CUDA error: out of memory", "outside PyTorch's allocator"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "outside PyTorch's"),
        ("CUDA out of memory. Tried to allocate 20.00 MiB. GPU ", "cut off before its figures"),
        (torch_2_8(EXAMPLE).replace("GPU 0", "GPU \x01"), "on a card of 40.00 GiB"),
        (
            torch_1_9(EXAMPLE).replace("38.00 GiB reserved in total by PyTorch", "1.00 GiB cached"),
            "1.00 GiB cac",
        ),
        ('    if "CUDA out of memory" in str(error):\nloss on cuda:0 is 1', "No CUDA out-of-memory message"),
        ("", "No CUDA out-of-memory message"),
    ],
)
def test_other_messages(text, expected, tmp_path, capsys):
    assert expected in explain(text, tmp_path, capsys)


def test_a_process_figure_of_two_to_the_64_is_ignored():
    assert contents(torch_2_8(card(2, 1.5, 35, 3, process=2**34))) == [EXAMPLE]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
def test_files_as_people_save_them(encoding, newline, tmp_path, capsys):
    text = newline.join(wrap(f"{torch_2_8(EXAMPLE)} café".replace(" GiB", "\xa0GiB"), 70, at_words=False))
    assert explain(text, tmp_path, capsys, encoding) == explain(torch_2_8(EXAMPLE), tmp_path, capsys)


@pytest.mark.parametrize(
    "mangle",
    [
        str.upper,
        lambda text: json.dumps({"error": f"\x1b[31m{text}".replace("35.00", "\x1b[1m35.00\x1b[0m")}),
        lambda text: "\n".join(f"│ {line:60} │" for line in wrap(text, 60, at_words=True)),
        lambda text: "\n".join(f"E       {line}" for line in wrap(text, 60, at_words=True)),
        lambda text: "\n".join(f"> {line}" for line in wrap(text, 60, at_words=True)),
        lambda text: f" 12%|██ | 3/25 [00:01<00:09]\r{text}",
        lambda text: "\nstep 7 done\n".join(f"[rank0]: {line}" for line in wrap(text, 60, at_words=True)),
    ],
)
@pytest.mark.parametrize("wording", [torch_2_8, malloc_async])
def test_decorated_messages(wording, mangle):
    assert contents(mangle(wording(EXAMPLE))) == contents(wording(EXAMPLE))


@pytest.mark.parametrize("before", [1999, 2000, 5997, 6000])
def test_a_message_anywhere_in_a_long_log(before):
    lines = ["step"] * before + wrap(torch_1_9(EXAMPLE), 18, at_words=False) + ["step"] * 5000
    assert [(m.line, m.content) for m in log.messages(lines)] == [(before + 1, EXAMPLE)]


def test_ranks_that_share_a_line():
    other = card(4, 1, 30, 2)
    text = f"[rank0]: {torch_2_8(EXAMPLE)}[rank1]: {torch_2_8(other)}"
    assert [(m.source, m.content) for m in log.messages([text])] == [("rank0", EXAMPLE), ("rank1", other)]


@given(st.lists(states, min_size=1, max_size=4), st.sampled_from(WORDINGS), prefixes, st.data())
def test_wrapped_ranks_in_any_order_keep_their_own_figures(ranks, wording, prefix, data):
    width, at_words = data.draw(st.integers(8, 200)), data.draw(st.booleans())
    queues = [wrap(wording(figures), width, at_words) for figures in ranks]
    turns = data.draw(st.permutations([rank for rank, queue in enumerate(queues) for _ in queue]))
    lines = [f"{prefix.format(rank)}\x1b[1;31m{queues[rank].pop(0)}\x1b[0m" for rank in turns]
    assert [m.content for m in sorted(log.messages(lines), key=lambda m: m.source)] == ranks


@given(states, st.sampled_from(WORDINGS), st.integers(20, 200), st.booleans())
def test_a_terminal_leaves_the_prefix_on_the_first_line_only(figures, wording, width, at_words):
    assert contents("\n".join(wrap(f"[rank3]: {wording(figures)}", width, at_words))) == [figures]


@given(states, states, st.sampled_from(WORDINGS), st.integers(50, 200))
def test_alternating_lines_with_no_prefix_never_give_mixed_figures(one, other, wording, width):
    pairs = itertools.zip_longest(*(wrap(wording(f), width, True) for f in (one, other)), fillvalue="")
    found = contents("\n".join(itertools.chain(*pairs)))
    assert len(found) == 2
    assert set(found) <= {one, other, NoFigures.CUT_OFF, NoFigures.TANGLED}


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_message_cut_anywhere_is_whole_or_said_to_be_cut_off(wording):
    text, following = wording(EXAMPLE), card(4, 1, 30, 2)
    last_figure = "38.00 GiB reserved" if "reserved in total" in text else "and 3.00 GiB"
    for cut in range(text.index("memory.") + len("memory"), len(text)):
        whole = last_figure in text[:cut]
        found = contents(f"{text[:cut]}\n{wording(following)}")
        assert found == [EXAMPLE if whole else NoFigures.CUT_OFF, following]


@given(states)
def test_the_verdict_follows_the_arithmetic(figures):
    verdict = judge(figures)
    assert verdict.short - verdict.spare == figures.request - figures.free - figures.cached
    assert verdict.outside + figures.free + figures.allocated + figures.cached == figures.total
    assert verdict.cause is not (Cause.FRAGMENTATION if verdict.short else Cause.SHORTFALL)


@given(st.sampled_from([*WORDINGS, malloc_async]), st.integers(0, 400), st.integers(0, 30), st.text())
def test_damaged_messages_are_described_without_a_crash(wording, start, length, junk):
    text = wording(EXAMPLE)
    for content in contents(text[:start] + junk + text[start + length :]):
        assert all(line.isprintable() for line in advice.describe(content))


def test_standard_input_needs_neither_torch_nor_a_driver(run_python):
    program = "import sys; from repage._cli import main; main(['explain']); print('torch' in sys.modules)"
    output = run_python(program, input=torch_2_8(EXAMPLE), simulated=False).stdout
    assert output.startswith("line 1: fragmentation\n")
    assert output.endswith("False\n")


@pytest.mark.parametrize(("name", "cause"), [("missing.log", "No such file"), (".", "Is a directory")])
def test_an_unreadable_log(name, cause, tmp_path, capsys):
    assert main(["explain", str(tmp_path / name)]) == 1
    assert cause in capsys.readouterr().err


def test_repages_account_reads_the_same_after_pytorchs_sentences():
    (alone,) = contents(repage(EXAMPLE, 0.5))
    assert alone.shortfall == 512 << 20
    assert contents(repage_under_pytorch(EXAMPLE, 0.5)) == [alone]
