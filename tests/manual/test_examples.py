"""Runs the manual's Python and shell examples on a simulated card of 8 GiB, a page at a time in one folder.

- A `python` block is run, after reader/program.py if it imports nothing. A `text` block right after it is
  what it must print.
- An `sh` block is run line by line, with reader/train.py at hand.
- So are the lines after "$ " in a `console` block. The others must be printed, with [...] for any text.

After the language, `file=NAME` saves the block for a later example in place of running it, and `status=N` is
the exit code of its commands. `needs=gpu` and `needs=network` are the only ways not to be run.
"""

import itertools
import re
import runpy
import shutil
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
READER = Path(__file__).with_name("reader")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
RUN = ("python", "sh", "console")
SHOWN = ("text", "cpp", "cmake", "dockerfile", "mermaid")
MODULES = {
    "repage": "repage",
    "torchrun": "torch.distributed.run",
    "accelerate": "accelerate.commands.accelerate_cli",
}
# The manual says that these need no GPU, so they are not given a stand-in for one.
WITHOUT_A_GPU = re.compile(r"--simulate|--rehearse|repage (explain|record|bench|build)")
FENCE = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2\n", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    language: str
    marks: dict[str, str]
    text: str
    output: str | None = None

    @property
    def is_run(self):
        return self.language in RUN and not self.marks.keys() & {"needs", "file"}


def blocks(page):
    found, end = [], 0
    for match in FENCE.finditer(page):
        language, *marks = match[3].split() or [""]
        text = re.sub(rf"(?m)^{match[1]}", "", match[4])
        between = page[end : match.start()].strip()
        if found and match[3] == "text" and (not between or between.endswith("prints:")):
            found[-1].output = text
        found.append(Block(language, dict(mark.partition("=")[::2] for mark in marks), text))
        end = match.end()
    return found


def escapes(page):
    """Why some of a page's examples would be neither run nor marked."""
    found = blocks(page)
    used = "".join(block.text for block in found if block.is_run)
    for block in found:
        if block.language not in RUN + SHOWN:
            yield f"the language {block.language!r} is unknown"
        if block.marks.keys() - {"needs", "file", "status"}:
            yield f"a mark in {block.marks} is unknown"
        if block.marks.get("needs", "gpu") not in ("gpu", "network"):
            yield f"only a GPU or a network excuses an example, not {block.marks['needs']!r}"
        if block.marks.get("file", "") not in used:
            yield f"no example uses {block.marks['file']}"
        if block.language == "text" and re.search(r"(?m)^(\$ |>>> |import |repage [a-z])", block.text):
            yield f"an example poses as text: {block.text}"
    if re.search(r"\n\n {4}\S", FENCE.sub("", page)):
        yield "a block is indented, and not fenced"


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_example_is_run_or_says_what_it_needs(page):
    assert list(escapes(page.read_text())) == []


@pytest.mark.parametrize(
    "page",
    [
        "```\nrepage doctor\n```\n",
        "```bash\nrepage doctor\n```\n",
        "- In a list:\n  ~~~py\n  print()\n  ~~~\n",
        "```sh skip\nrepage doctor\n```\n",
        "```sh needs=time\nrepage doctor\n```\n",
        "```python file=unused.py\nprint()\n```\n",
        "```text\n$ repage doctor\n```\n",
        "Run:\n\n    repage doctor\n",
    ],
)
def test_an_example_cannot_slip_through(page):
    assert list(escapes(page))


def commands(block):
    """Each command of a shell example, with the lines that it must print."""
    lines = block.text.replace("\\\n", " ").splitlines()
    for number, line in enumerate(lines):
        if block.language == "sh":
            yield line, []
        elif line.startswith("$ "):
            yield line[2:], list(itertools.takewhile(lambda it: not it.startswith("$ "), lines[number + 1 :]))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The programs of a new environment that has this one's packages, and repage.pth where pip puts it."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "packages.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(ROOT / "python/repage.pth", site)
    for program, module in MODULES.items():
        (folder / "bin" / program).write_text(f'#!/bin/sh\nexec python -m {module} "$@"\n')
        (folder / "bin" / program).chmod(0o755)
    return folder / "bin"


@pytest.fixture
def shell(tmp_path, programs, child_environment):
    """shell(command, status) runs it in the reader's folder."""
    shutil.copy(READER / "train.py", tmp_path)

    def run(command, status=0):
        env = child_environment(simulated=not WITHOUT_A_GPU.search(command))
        env["PATH"] = f"{programs}:{env['PATH']}"
        done = subprocess.run(
            ["bash", "-c", command], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    return run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(block.is_run for block in blocks(page.read_text()))], ids=name
)
def test_the_examples_do_what_the_page_says(page, shell, tmp_path):
    for block in blocks(page.read_text()):
        if "file" in block.marks:
            (tmp_path / block.marks["file"]).write_text(block.text)
        elif block.is_run and block.language == "python":
            for model in re.findall(r"\w+\.onnx\b", block.text):
                encoder = runpy.run_path(ROOT / "tests/onnx_runtime/models.py")["encoder"]
                (tmp_path / model).write_bytes(encoder(1024))
            whole = re.search(r"(?m)^(import|from) ", block.text)
            (tmp_path / "example.py").write_text(
                ("" if whole else (READER / "program.py").read_text()) + block.text
            )
            printed = shell("python example.py").stdout
            assert block.output in (None, printed)
        elif block.is_run:
            for command, lines in commands(block):
                done = shell(command, int(block.marks.get("status", 0)))
                for line in lines:
                    pattern = ".*".join(re.escape(part.strip()) for part in line.split("[...]"))
                    assert re.search(pattern, done.stdout + done.stderr), (
                        f"{line}\n{done.stdout}{done.stderr}"
                    )


def test_the_variable_reaches_the_examples(shell):
    watched = "import sys; print(any('Watcher' in type(it).__name__ for it in sys.meta_path))"
    assert shell(f'REPAGE=1 python -c "{watched}"').stdout == "True\n"


def test_pytorchs_allocator_fails_on_the_first_example(run_python):
    error = run_python(blocks((ROOT / "docs/train.md").read_text())[0].text, check=False).stderr
    assert "4.88 GiB is reserved by PyTorch but unallocated" in error
