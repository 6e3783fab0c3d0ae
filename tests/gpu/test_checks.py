"""Runs each check of repage._check.checks, where the assertions are. What it returns are its figures."""

import json
from pathlib import Path

import pytest

from repage._check import catalogue, session

# The report of `repage check --all` on an H100, at commit 0951fc8.
H100 = json.loads(Path(__file__).with_name("h100.json").read_text())["checks"]


@pytest.fixture(scope="module")
def perform(machine):
    with session.start(machine.rehearsal) as perform:
        yield perform


@pytest.mark.parametrize("check", catalogue.names())
def test_check(check, machine, perform, figures):
    outcome = figures[check] = perform(check)
    if "skipped" in outcome:
        pytest.skip(f"{check} {outcome['skipped']}")
    assert "error" not in outcome, outcome["error"]
    if machine.rehearsal and ".open_" in check and check in H100:
        assert outcome == H100[check]
    if machine.rehearsal and "range_of_host_and_device" in check:
        assert all("mixes host and device pages" in it for it in outcome["figures"].values())
