"""What the timeline index makes cheap, and what happens while it lags or is missing."""

import pytest

from dynamem import InvalidRequest, Unavailable
from dynamem.rules.times import iso
from tests.support.fake_dynamodb import AwsError
from tests.support.rig import Rig

NS = ["u"]


def test_the_latest_ten_of_10000_cost_what_those_of_100_do(rig):
    costs = []
    for count in (100, 10_000):
        rig.fill([str(count)], {f"k{n:05}": {"text": "printer jam"} for n in range(count)})
        costs.append(
            rig.cost_of(lambda count=count: rig.client.search([str(count)], order="newest"))
        )
        assert rig.keys_for([str(count)], order="newest", limit=1) == [f"k{count - 1:05}"]

    assert costs[0] == costs[1]


@pytest.fixture(scope="module")
def large():
    rig = Rig(DIMENSIONS="1024")
    values = {f"k{n:05}": {"text": "printer jam", "st": "closed"} for n in range(20_000)}
    rig.fill(NS, values | {key: {"text": "billing", "st": "open"} for key in RARE})
    return rig


RARE = ["k00000", "k10000", "k19999"]


@pytest.mark.parametrize(
    "options",
    [{"query": "printer jam"}, {"query": "printer jam", "mode": "hybrid"}, {}, {"order": "oldest"}],
    ids=str,
)
def test_a_filter_that_three_of_20000_pass_finds_all_three_without_paying_for_vectors(
    large, options
):
    def search():
        assert sorted(large.keys_for(NS, filter={"st": "open"}, **options)) == RARE

    assert large.cost_of(search)[1] < 1200  # The table would take 27,000 units.


def test_count_and_recall_reach_as_far(large):
    assert large.cost_of(lambda: large.client.count(NS))[1] < 600
    assert (large.client.count(NS), large.client.count(NS, filter={"st": "open"})) == (20_000, 3)
    assert (
        large.client.recall(NS, "printer", filter={"st": "open"})["items"][0]["text"] == "billing"
    )


def test_past_16_mb_a_filter_in_time_order_or_a_count_is_refused_unless_narrowed(rig):
    rig.fill(NS, {f"k{n:03}": {"text": "a", "n": n, "blob": "x" * 200_000} for n in range(100)})
    wanted, before = {"n": 0}, rig.client.get(NS, "k050")["created_at"]

    for ask in (rig.client.count, lambda *a, **k: rig.client.search(*a, order="newest", **k)):
        with pytest.raises(InvalidRequest, match="narrow it"):
            ask(NS, filter=wanted)
    assert rig.client.count(NS, filter=wanted, until=before) == 1
    assert [item["key"] for item in rig.client.items(NS, order="newest", filter=wanted)] == ["k000"]
    assert rig.keys_for(NS, filter={"n": 99}) == ["k099"]


def test_a_lagging_timeline_shows_every_acknowledged_write(rig):
    rig.fill(NS, {key: {"text": key} for key in "abcd"})
    rig.aws.dynamodb.index_lag = lambda: 9.9
    rig.client.delete(NS, "d")
    rig.client.put(NS, "e", {"no": "text"})
    rig.client.update(NS, "a", {"st": "open"})

    for _ in range(2):  # Before the pipeline has seen them, and after.
        assert (rig.keys_for(NS, order="newest"), rig.client.count(NS)) == (list("ecba"), 4)
        assert rig.keys_for(NS, order="oldest", filter={"st": "open"}) == ["a"]
        rig.run_for(5)
    rig.client.erase(NS)
    assert (rig.keys_for(NS, order="newest"), rig.client.count(NS, scope="exact")) == ([], 0)


def test_a_memory_that_was_refreshed_at_the_last_moment_is_still_counted(rig):
    rig.put_texts(NS, {"k": "tea"}, ttl=1)
    rig.run_for(59)
    rig.aws.dynamodb.index_lag = lambda: 9.9
    rig.client.get(NS, "k")
    rig.run_for(5)

    assert (rig.client.count(NS), rig.keys_for(NS, order="newest")) == (1, ["k"])


def test_the_pipeline_respells_a_raw_rows_time_so_that_it_sorts(rig):
    rig.raw_put("u", "later", {"text": "a"}, created_at="2020-01-01T23:00:00-05:00")
    rig.raw_put("u", "earlier", {"text": "a"}, created_at="2020-01-02 01:00")
    rig.raw_put("u", "comma", {"text": "a"}, created_at="2020-01-03T00:00:00,900000+00:00")
    rig.raw_put("u", "point", {"text": "a"}, created_at="2020-01-03T00:00:00.100000+00:00")
    rig.raw_put("u", "now", {"no": "text"})
    rig.settle()

    assert rig.keys_for(NS, order="oldest") == ["earlier", "later", "point", "comma", "now"]


def test_a_filtered_erase_that_runs_out_of_time_goes_on_where_it_stopped(rig):
    rig.fill(NS, {f"k{n:02}": {"n": n, "blob": "x" * 300_000} for n in range(24)})
    rig.aws.before_call = lambda operation, _: rig.aws.advance(9 * (operation == "query"))

    assert not rig.request("erase", {"namespace": NS, "filter": {"n": 23}})[1]["complete"]
    assert rig.client.erase(NS, filter={"n": {"$gt": 21}})["deleted"] == 2


@pytest.mark.parametrize(
    ("state", "says"),
    [("missing", "is missing"), ("filling", "being filled"), ("denied", "may not be read")],
)
def test_without_the_timeline_only_time_order_is_refused_and_status_says_why(rig, state, says):
    def deny(operation, params):
        if operation == "query" and "IndexName" in params:
            raise AwsError("AccessDeniedException")

    values = {f"k{n:04}": {"text": "printer jam", "st": "closed"} for n in range(3000)}
    rig.fill(NS, values | {"zzz": {"text": "billing INC-4821", "st": "open"}})
    description = rig.aws.dynamodb.tables["memories"].description
    if state == "missing":
        del description["GlobalSecondaryIndexes"]
    elif state == "filling":
        description["GlobalSecondaryIndexes"] = [{"Backfilling": True}]
    else:
        rig.aws.before_call = deny

    for options in ({"query": "printer jam"}, {}, {"since": iso(0)}):
        assert rig.keys_for(NS, filter={"st": "open"}, **options) == ["zzz"]
    assert rig.keys_for(NS, "printer jam INC-4821", mode="hybrid")[0] == "zzz"
    assert rig.client.recall(NS, "printer jam INC-4821")["items"][0]["key"] == "zzz"
    assert rig.client.count(NS) == 3001
    with pytest.raises(Unavailable, match=says):
        rig.client.search(NS, order="newest")
    status = rig.client.status()
    assert (status["timeline_ready"], says in status["problems"][0]) == (False, True)
