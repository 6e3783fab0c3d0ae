"""Runs each check of repage._torch.checks, where the assertions are. What it returns are its figures."""

import pytest

from repage._check import catalogue, session


@pytest.fixture(scope="module")
def perform(machine):
    with session.start(machine.rehearsal) as perform:
        yield perform


@pytest.mark.parametrize("check", catalogue.names())
def test_check(check, perform, figures):
    outcome = figures[check] = perform(check)
    if "skipped" in outcome:
        pytest.skip(f"{check} {outcome['skipped']}")
    assert "error" not in outcome, outcome["error"]
