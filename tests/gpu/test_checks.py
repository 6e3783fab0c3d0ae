"""Runs each check of repage._torch.checks, where the assertions are. What it returns are its figures."""

import json
import subprocess
import sys

import pytest

from repage._check import catalogue


@pytest.fixture(scope="module")
def perform(machine):
    command = [sys.executable, "-m", "repage._torch.checks", "rehearsal" if machine.rehearsal else "gpu"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=machine.environment(), text=True, **pipes) as server:

        def ask(check):
            print(check, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


@pytest.mark.parametrize("check", catalogue.names())
def test_check(check, perform, figures):
    outcome = figures[check] = perform(check)
    if "skipped" in outcome:
        pytest.skip(f"{check} {outcome['skipped']}")
    assert "error" not in outcome, outcome["error"]
