"""The stateful property test, and proof that it notices when a safeguard is gone."""

import pytest
from dynamem.storage.meta import Journal

from dynamem.storage.table import Table
from tests.histories.history import History


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_no_write_is_lost_nothing_dead_is_returned_and_vectors_converge(first):
    for seed in range(first, first + 50):
        assert History(seed).run()["AWS calls"], seed


def without_condition(monkeypatch, is_target):
    update = Table.update

    def unconditional(table, key, fields, **options):
        if table.name == "memories" and is_target(fields):
            options = {"defaults": options.get("defaults")}
        return update(table, key, fields, **options)

    monkeypatch.setattr(Table, "update", unconditional)


SABOTAGE = {
    "the write-back's condition": (
        lambda patch: without_condition(patch, lambda f: "fingerprint" in f and "value" not in f),
        "came back",
    ),
    "the refresh's condition": (
        lambda patch: without_condition(patch, lambda f: f.keys() == {"expires_at"}),
        "came back|cut short|without a recall",
    ),
    "the journal": (
        lambda patch: patch.setattr(Journal, "add", lambda *_: None),
        "missed an acknowledged put",
    ),
}


@pytest.mark.parametrize("safeguard", SABOTAGE)
def test_histories_fail_without(safeguard, monkeypatch):
    remove, symptom = SABOTAGE[safeguard]
    remove(monkeypatch)

    with pytest.raises(AssertionError, match=symptom):
        list(map(History.run, map(History, range(200))))
