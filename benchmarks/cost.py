"""A user's monthly bill: the requests that each store really makes, times us-east-1 prices.

The real handlers and the peer each live through the same days, on a metered stand-in for AWS.
"""

import io
import random
from collections import Counter
from contextlib import redirect_stdout
from datetime import datetime
from unittest.mock import patch

from langchain_aws import BedrockEmbeddings
from langgraph_checkpoint_aws import DynamoDBStore as Peer

from benchmarks.backend import DYNAMODB, LATENCY, titan_like
from benchmarks.bench import MONTH, memory, print_table
from dynamem.models.limits import TITAN
from tests.support.fake_aws import FakeAws
from tests.support.offline import stay_on_loopback
from tests.support.rig import Rig

MEMORIES, PUTS, RECALLS = 200, 5, 20  # The last two a day.
WARM_UP_DAYS, DAYS = 5, 30
GB, MILLION = 2**30, 1e6
PRICES = {
    "write_units": ("table writes", 0.625 / MILLION),
    "read_units": ("table reads", 0.125 / MILLION),
    "vector_write_bytes": ("vector writes", 0.52 / GB),
    "vector_search_bytes": ("vector searches", 0.002 / GB),
    "stored_bytes": ("storage, backups", 0.25 / GB),
    "backup_bytes": ("storage, backups", 0.20 / GB),
    "tokens": ("Bedrock", 0.02 / MILLION),
    "api_requests": ("API, Lambda, SQS", 1.00 / MILLION),
    "invocations": ("API, Lambda, SQS", 0.20 / MILLION),
    "gb_seconds": ("API, Lambda, SQS", 0.0000133334),
    "sqs_requests": ("API, Lambda, SQS", 0.40 / MILLION),
    "log_bytes": ("logs, traces", 0.50 / GB),
    "traces": ("logs, traces", 5.00 / MILLION),
}
LOG = io.StringIO()
CPU_SECONDS = 0.010  # An invocation; about what a search takes in the speed benchmark.
PLATFORM_LOG_BYTES, ACCESS_LOG_BYTES, TRACED_SHARE = 450, 300, 0.05


def metered(aws, handler, gigabytes, *, behind_api=False):
    """Bill a handler as if it made its calls one after another, which overstates its time."""

    def invoke(event, context):
        before, logged = len(aws.calls), LOG.tell()
        reply = handler(event, context)
        waits = sum(LATENCY.get(name, DYNAMODB) for name, _ in aws.calls[before:])
        aws.dynamodb.meter.update(
            invocations=1,
            traces=TRACED_SHARE,
            api_requests=behind_api,
            gb_seconds=gigabytes * (waits + CPU_SECONDS),
            log_bytes=LOG.tell() - logged + PLATFORM_LOG_BYTES + behind_api * ACCESS_LOG_BYTES,
        )
        return reply

    return invoke


def ours(dimensions, ttl):
    rig = Rig(DIMENSIONS=str(dimensions), DEFAULT_TTL_MINUTES=str(ttl or 0))
    for name, handler in rig.handlers.items():
        rig.handlers[name] = metered(
            rig.aws, handler, 1.125 if name == "search" else 1, behind_api=True
        )
    rig.embed, rig.refresh = metered(rig.aws, rig.embed, 1), metered(rig.aws, rig.refresh, 0.25)
    return rig.aws, rig.client, rig.run_for


def peers(dimensions, ttl):
    aws = FakeAws()
    model = BedrockEmbeddings(
        client=aws.client("bedrock-runtime"), model_id=TITAN, dimensions=dimensions
    )
    options = {"ttl": ttl and {"default_ttl": ttl, "refresh_on_read": True}}
    store = Peer(
        "memories",
        boto3_session=aws,
        index={"embed": model, "dims": dimensions, "fields": ["text"]},
        **options,
    )
    shape = {"Dimensions": dimensions, "DistanceFunction": "COSINE"}
    aws.dynamodb.create_table(
        {"TableName": "memories", "BillingMode": "PAY_PER_REQUEST", "VectorIndexes": [shape]}
    )
    return aws, store, aws.advance


def bill(make, dimensions=1024, ttl=MONTH, topics=None):
    """Return dollars a month by service. With `topics`, recalls follow Zipf's law over so many."""
    (aws, store, wait), rng = make(dimensions, ttl), random.Random(0)
    aws.model.vector_of = lambda text, size: titan_like(text.partition("|")[0], size)

    class Moment(datetime):
        now = classmethod(lambda _, zone: datetime.fromtimestamp(aws.time, zone))

    with patch("langgraph_checkpoint_aws.store.dynamodb.base.datetime", Moment):
        for n in range(MEMORIES):
            store.put(("u",), f"k{n}", memory(n))
        for day in range(-WARM_UP_DAYS, DAYS):
            if day == 0:
                aws.dynamodb.meter.clear(), aws.calls.clear(), aws.model.texts.clear()
            for is_put in rng.sample([True] * PUTS + [False] * RECALLS, PUTS + RECALLS):
                wait(86_400 / (PUTS + RECALLS))
                n = rng.randrange(10**6)
                if is_put:
                    store.put(("u",), f"k{n % MEMORIES}", memory(n))
                else:
                    [topic] = (
                        rng.choices(range(topics), [1 / (r + 1) for r in range(topics)])
                        if topics
                        else [n]
                    )
                    store.search(("u",), query=f"{topic}| what do we know about matter {n}?")
    return priced(aws, with_backups=make is ours)


def priced(aws, *, with_backups):
    used = aws.dynamodb.meter
    for table in aws.dynamodb.tables.values():
        rows = [table.get(key) for key in table.keys()]  # noqa: SIM118
        used["backup_bytes"] += with_backups * sum(row.size for row in rows)
        used["stored_bytes"] += sum(row.size + (row.written if row.vector else 0) for row in rows)
    used["tokens"] = sum(map(len, aws.model.texts)) / 4
    used["sqs_requests"] = 3 * sum(name == "send_message" for name, _ in aws.calls)
    dollars = Counter()
    for name, (service, price) in PRICES.items():
        dollars[service] += used[name] * price
    return dollars


if __name__ == "__main__":
    stay_on_loopback()
    cases = {
        "30-day TTL, recalls spread evenly": {},
        "the same, 512 dimensions": {"dimensions": 512},
        "the same, 256 dimensions": {"dimensions": 256},
        "30-day TTL, recalls on 50 topics by Zipf's law": {"topics": 50},
        "30-day TTL, recalls on 10 topics by Zipf's law": {"topics": 10},
        "no TTL": {"ttl": None},
    }
    with redirect_stdout(LOG):
        bills = {
            name: [bill(make, **case) for make in (ours, peers)] for name, case in cases.items()
        }
    print_table(
        ["Dollars a month, 1,000 users", "dynamem", "The peer", "Ratio"],
        [
            [
                name,
                f"{1000 * a.total():.2f}",
                f"{1000 * b.total():.2f}",
                f"{a.total() / b.total():.2f}",
            ]
            for name, (a, b) in bills.items()
        ],
    )
    mine, theirs = next(iter(bills.values()))
    print_table(
        ["The first row, by service", "dynamem", "The peer"],
        [[name, f"{1000 * mine[name]:.2f}", f"{1000 * theirs[name]:.2f}"] for name in mine],
    )
