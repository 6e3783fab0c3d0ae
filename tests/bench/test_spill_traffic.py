"""The traffic benchmark of docs/spill.md, on its cheapest training program."""

from pathlib import Path

TRAFFIC = Path(__file__).parents[2] / "bench" / "spill" / "traffic.py"


def test_plain_training_has_less_traffic_because_state_moves(run_python):
    printed = run_python(TRAFFIC, "plain", simulated=False).stdout
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("| plain")]
    assert len(rows) == 4
    for *_, if_state_stays, if_it_moves in rows:
        assert 2 <= float(if_it_moves) <= 4 < float(if_state_stays)
