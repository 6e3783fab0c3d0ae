"""The manual's links lead somewhere, and the examples that open its pages print what they say."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_or_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []


@pytest.fixture
def scripts(tmp_path):
    (tmp_path / "gaps.py").write_text(blocks("docs/train.md", "python")[0])
    (tmp_path / "leak.py").write_text(blocks("docs/diagnose.md", "python")[0])
    return tmp_path


@pytest.mark.parametrize(("page", "simulated"), [("train", True), ("diagnose", True), ("measure", False)])
def test_the_opening_example_prints_what_the_page_says(run_repage, scripts, page, simulated):
    printed = ""
    for line in blocks(f"docs/{page}.md", "console")[0].splitlines():
        if line.startswith("$ repage "):
            done = run_repage(*shlex.split(line)[2:], cwd=scripts, check=False, simulated=simulated)
            printed = done.stdout + done.stderr
        else:
            assert line.removesuffix("[...]") in printed


def test_pytorchs_allocator_fails_on_the_first_example(run_python, scripts):
    error = run_python(scripts / "gaps.py", check=False).stderr
    assert "4.88 GiB is reserved by PyTorch but unallocated" in error


def test_the_example_of_sleep_frees_both_regions(run_python):
    example = blocks("docs/train.md", "python")[-1]
    assert run_python(example).stdout == f"{256 + 4096} MiB are free for the trainer\n"
