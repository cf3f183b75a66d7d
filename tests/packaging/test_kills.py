"""Fifty kills of `dynamem local --data`, at random moments under writes."""

from tests.test_local_data import kill_under_writes, local_in


def test_fifty_kills_lose_nothing_acknowledged_and_leave_nothing_behind(tmp_path, eventually):
    with local_in(tmp_path) as local:
        print(f"{kill_under_writes(local, eventually, times=50):,} writes were acknowledged")
