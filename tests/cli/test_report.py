"""`repage run --report`, and what a job that ends badly still says."""

import datetime
import json
import re
import signal
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repage._diagnose.report import files, page
from repage._diagnose.report.run import Device, Holding, Level, Line, Run
from repage._diagnose.report.samples import Samples

JOBS = Path(__file__).parent / "jobs"
KILLED = -signal.SIGTERM
EXIT_CODES = {
    "default": KILLED,
    "stuck_outside_python": KILLED,
    "chained_by_a_native_handler": KILLED,
    "killed_outright": -signal.SIGKILL,
    "set_before_torch": 6,
    "exits": 7,
    "joins_its_threads_and_waits_for_the_signal": 0,
    "learns_its_rank_late": 0,
    "runs_out_of_memory": 1,
}
EXITING = [name for name, code in EXIT_CODES.items() if code >= 0 and name != "set_before_torch"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.words = set(), defaultdict(list), []
        self.feed(source)
        self.text = "|".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            self.attributes[name].append(value)

    def handle_data(self, data):
        self.words.append(data)


@pytest.fixture(scope="module")
def job(run_repage, tmp_path_factory):
    """Its standard error, and for each ending the exit code and the page."""
    folder = tmp_path_factory.mktemp("endings")
    (folder / "run.html").write_text("<!-- repage run 0123456789abcdef, process 1 -->\nof an earlier job")
    options = ["--summary", "--report", "run.html"]
    done = run_repage("run", *options, JOBS / "endings.py", *EXIT_CODES, cwd=folder)
    texts = [path.read_text() for path in folder.glob("*.html")]
    pages = {int(re.search(r"process (\d+)", text)[1]): Page(text) for text in texts}
    assert 1 not in pages and len(texts) == len(EXIT_CODES) and (folder / "run.rank5.html").exists()
    return done.stderr, {
        name: (code, pages.get(pid)) for name, (pid, code) in json.loads(done.stdout).items()
    }


@pytest.mark.parametrize("ending", EXIT_CODES)
def test_each_ending_keeps_its_exit_code_and_leaves_a_page(ending, job):
    code, written = job[1][ending]
    assert code == EXIT_CODES[ending]
    assert re.search(r"endings\.py:\d+\| \|in take\|", written.text)
    assert ("Still running, or killed" in written.text) == (ending not in EXITING)


def test_each_process_that_exits_prints_one_summary(job):
    assert len(re.findall("^repage: .*GPU 0: peak live", job[0], re.MULTILINE)) == len(EXITING)


def test_pages_written_during_a_capture_leave_it_valid(run_repage, tmp_path):
    program = """if True:
        import pathlib, time, torch
        source, side, graph = torch.empty(1 << 20, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        used = source.clone()
        used.record_stream(side)
        with torch.cuda.graph(graph):
            del used
            kept = torch.empty(77 << 20, dtype=torch.uint8, device="cuda")
            page = pathlib.Path("run.html")
            while not page.exists() or "77.00 MiB" not in page.read_text():
                time.sleep(0.02)
            source.clone()
        graph.replay()
    """
    assert "cannot" not in run_repage("run", "--report", "run.html", "-c", program, cwd=tmp_path).stderr


def test_the_summary_and_the_page_say_what_was_paged_and_what_stayed(run_repage, tmp_path):
    program = """if True:
        import torch
        layers = [torch.nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(16)]
        model, x = torch.nn.Sequential(*layers).requires_grad_(False), torch.ones(2048, 2048, device="cuda")
        for step in range(8):
            model(x)
            address = layers[0].weight.data_ptr()
    """
    options = "--spill", "1GiB", "--summary", "--report", "run.html"
    done = run_repage("run", *options, "-c", program, cwd=tmp_path, env={"REPAGE_CONF": "limit:200MiB"})
    for text in (done.stderr, Page((tmp_path / "run.html").read_text()).text):
        assert re.search(r"(?i)paged 1\d\d\.00 MiB of frozen weights", text), text
        assert re.search(r"latest step, 0 bytes went to the host and 1\d\d\.00 MiB to the card", text), text
        assert "16.00 MiB of tensors could not move: code outside PyTorch's operators" in text, text


def test_a_job_that_patches_threads_and_sleep_keeps_its_signals(run_repage, tmp_path):
    """gevent's start_new_thread runs the function on the caller's thread, when that next waits."""
    program = """if True:
        import _thread, atexit, signal, time, torch
        greenlets, time.sleep = [], None
        _thread.start_new_thread = lambda function, _: greenlets.append(function)
        torch.empty(1, device="cuda")
        atexit._run_exitfuncs()
        greenlets[0]()
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """
    run_repage("run", "--report", "run.html", "-c", program, cwd=tmp_path)


def test_a_workers_error_has_the_breakdown_and_the_commands_advice(job):
    for text in (job[0], job[1]["runs_out_of_memory"][1].text):
        assert re.search(r"(?s)`repage run --spill auto`.*32\.00 MiB +91%  parameters", text)


def test_the_page_shows_a_brief_peak_and_its_holders(job):
    written = job[1]["runs_out_of_memory"][1]
    assert "Peak live|1.17 GiB" in written.text
    assert re.search(r"At [^|]*: 1\.17 GiB live, [^|]* held, 64\.00 MiB asleep", written.text)
    rows = re.findall(r"\|in (\w+)\|[^|]*\|([^|]*)\|(\d+)\|", written.text)
    assert rows == [("runs_out_of_memory", "1000.00 MiB", "1"), ("take", "199.00 MiB", "4")]
    assert "# </code><script>" in written.text and "script" not in written.tags


def test_a_prompt_gets_advice_that_it_can_run(run_python):
    session = """import torch
def step(): kept = torch.empty(6 << 28, device="cuda"); torch.empty(6 << 28, device="cuda")

step()
print(torch.cuda.memory_allocated() >> 30)
1/0
import gc; _ = gc.collect()
print(torch.cuda.memory_allocated() >> 30)
"""
    done = run_python(["-i"], input=session, repage=True)
    assert done.stdout.split() == ["6", "0"]
    advice = re.findall("`(.*?)`", done.stderr)
    assert advice == ['import repage; repage.configure("spill:auto")', *session.splitlines()[5:7]]
    assert "6.00 GiB 100%  the rest" in done.stderr


def _run(name, levels):
    stats = defaultdict(int, failed_requests=1)
    holding = Holding(Line(f"a{name}", 1, name), Line(f"b{name}", 2, name), 512, 1)
    device = Device(0, name, 1 << 30, stats, levels, [holding, holding._replace(line=Line("", 0, name))])
    return Run(name, None, datetime.datetime.now(), True, name, True, [device])


def test_names_stay_text_and_the_page_loads_nothing():
    levels = [Level(1000, 0, 512, 1024, 0, 0, 10, 1)]
    name = "\"'></title></pre><script src=//x>&amp;<!--"
    plain, hostile = (Page(page.render(_run(it, levels))) for it in ("name", name))
    assert hostile.tags == plain.tags and hostile.attributes.keys() == plain.attributes.keys()
    assert hostile.text.count(name) >= 8
    assert not {"src", "href"} & hostile.attributes.keys() and not re.search(r"url\(|@import", plain.text)


@settings(max_examples=40)
@given(st.integers(1, 10**14), st.lists(st.integers(0, 1 << 40), min_size=1, max_size=300))
def test_any_run_is_drawn_within_the_chart(interval, sizes):
    levels = [
        Level(interval * (n + 1), 0, size, size, size // 2, 0, n, n // 9) for n, size in enumerate(sizes)
    ]
    drawn = Page(page.render(_run("job", levels)))
    numbers = [float(it) for name in ("x", "y", "cx", "cy", "width") for it in drawn.attributes[name]]
    numbers += [float(it) for path in drawn.attributes["d"] for it in re.findall(r"[MHV](-?[\d.]+)", path)]
    assert all(0 <= number <= 1000 for number in numbers)
    assert "e+" not in drawn.text and len(drawn.attributes["text-anchor"]) < 40


@pytest.mark.parametrize(
    ("environment", "rank"),
    [
        ({}, None),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        ({"RANK": "9", "LOCAL_RANK": "1", "WORLD_SIZE": "16"}, 9),
        ({"SLURM_PROCID": "0"}, None),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}, 3),
        ({"RANK": "../x", "WORLD_SIZE": "2"}, None),
    ],
)
def test_which_rank_a_process_is(environment, rank):
    assert files.rank(environment) == rank


@pytest.mark.parametrize(
    ("name", "words"),
    [("train.py", "such as run.html"), ("absent/run.html", "no folder"), ("folder.html", "is a folder")],
)
def test_a_bad_name_is_refused_before_the_job_starts(name, words, run_repage, tmp_path):
    (tmp_path / "folder.html").mkdir()
    done = run_repage("run", "--report", name, "echo", "started", cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr


def test_samples_keep_a_peak_that_fell_between_them_and_take_bounded_room():
    samples = Samples()
    for number in range(5000):
        samples.add(defaultdict(int, live_bytes=7, peak_live_bytes=7 if number < 2500 else 99))
    assert len(samples.levels) <= 1024
    assert [(it.least_live, it.live) for it in samples.levels if it.live != 7] == [(7, 99)]


def test_the_page_has_pytorchs_lines_beside_another_librarys_pool(run_repage, tmp_path):
    program = """if True:
        import torch
        from repage.allocators import _native
        kept = torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
        _native.Pools("other", "Other").on(0).allocate(90 << 20, 0)
    """
    said = run_repage("run", "--summary", "--report", "run.html", "-c", program, cwd=tmp_path).stderr
    assert re.findall(r"peak live ([\d.]+)", said) == ["120.00"]
    text = Page((tmp_path / "run.html").read_text()).text
    assert re.search(r"The pool of Other, at its own peak\|90\.00 MiB.*<string>:4.*30\.00 MiB", text)
