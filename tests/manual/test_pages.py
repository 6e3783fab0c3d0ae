"""The manual's links lead somewhere, and so do the mentions of its pages in the code."""

import re
import subprocess
from pathlib import Path

import pytest

from repage import _cli

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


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
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)}" not in readme] == []


def test_the_code_names_only_pages_that_exist():
    folders = "allocator bench examples include python scripts simulator tests torch_plugin"
    search = ["grep", "-rIoE", r"\bdocs/[a-z_/-]+\.md", "--exclude-dir=native", *folders.split()]
    mentions = subprocess.run(search, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert [mention for mention in mentions if not (ROOT / mention.partition(":")[2]).exists()] == []


def test_every_command_and_option_exists(capsys):
    """That covers those in sentences and tables, and in the examples that cannot be run."""
    manual = "\n".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    options = {}
    for command, rest in re.findall(r"(?:`|^|\$ )repage ([a-z]+)([^`\n]*)", manual, re.MULTILINE):
        own = re.split(r"\.py|torchrun|accelerate| #", rest)[0]  # what follows is the job's
        options.setdefault(command, set()).update(re.findall(r" (--?[a-z][a-z-]*)", own))
    for command, named in options.items():
        with pytest.raises(SystemExit, match="0"):
            _cli.main([command, "--help"])
        assert named <= set(re.findall(r"--?[a-z][a-z-]*", capsys.readouterr().out)), command
