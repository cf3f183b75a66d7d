"""Recall on LoCoMo through `dynamem local`, beside the peer on the same model.

The argument is a folder with turns.jsonl, facts.jsonl and questions.jsonl.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from langchain_aws import BedrockEmbeddings
from langgraph_checkpoint_aws import DynamoDBStore as Peer

from benchmarks.bench import print_table
from dynamem import MemoryClient
from dynamem.models.limits import TITAN
from dynamem.local.process import local_stack
from tests.support.offline import stay_on_loopback


def read(path):
    return [
        json.loads(line)
        for line in path.read_text(encoding="utf-8-sig").split("\n")
        if line.strip()
    ]


def measure(questions, find):
    """`find(conversation, question)` returns ten memories' values, best first."""
    covered, seconds = {5: [], 10: []}, []
    for question in questions:
        started, evidence = time.perf_counter(), set(question["evidence"])
        values = find(question["conversation"], question["question"])
        seconds.append(time.perf_counter() - started)
        for k, shares in covered.items():
            shares.append(
                len(evidence & {t for value in values[:k] for t in value["turns"]}) / len(evidence)
            )
    recalls = [f"{100 * statistics.mean(shares):.1f}" for shares in covered.values()]
    return [*recalls, f"{1000 * statistics.median(seconds):.0f}"]


def wait_until_indexed(client, namespace):
    while any(item["index_state"] != "indexed" for item in client.items(namespace)):
        time.sleep(2)
    time.sleep(15)  # For the journal to clear.


def rows(folder, stack):
    client, questions = MemoryClient(stack.url), read(folder / "questions.jsonl")
    model = BedrockEmbeddings(model_id=TITAN)
    peer = Peer("peer", index={"embed": model, "dims": 1024, "fields": ["text"]})
    peer.setup()

    def ours(namespace, query, mode):
        found = client.search(namespace, query=query, mode=mode)
        assert found["complete"]
        return [item["value"] for item in found["items"]]

    for kind in ("turns", "facts"):
        file, started = folder / f"{kind}.jsonl", time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "dynamem", "import", file, "--url", stack.url], check=True
        )
        wait_until_indexed(client, [kind])
        print(f"all have vectors after {time.monotonic() - started - 15:.0f} s")
        for item in read(file):
            peer.put(tuple(item["namespace"]), item["key"], item["value"])
        finders = {
            "the peer": lambda c, q, k=kind: [hit.value for hit in peer.search((k, c), query=q)],
            "semantic": lambda c, q, k=kind: ours([k, c], q, "semantic"),
            "hybrid": lambda c, q, k=kind: ours([k, c], q, "hybrid"),
        }
        yield from ([kind, name, *measure(questions, find)] for name, find in finders.items())

    # Turn ids repeat between conversations, so only the question's own can count.
    client.batch(
        {
            "op": "put",
            "namespace": ["all"],
            "key": f"{name} {item['key']}",
            "value": {**item["value"], "of": name},
        }
        for item in read(folder / "turns.jsonl")
        for name in item["namespace"][1:]
    )
    wait_until_indexed(client, ["all"])
    for mode in ("semantic", "hybrid"):

        def find(conversation, query, mode=mode):
            return [
                v if v["of"] == conversation else {"turns": []} for v in ours(["all"], query, mode)
            ]

        yield ["turns, in one namespace", mode, *measure(questions, find)]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    stay_on_loopback()
    with local_stack("--parameter=Fields=text") as stack:
        os.environ["AWS_ENDPOINT_URL"] = stack.aws_endpoint
        table = list(rows(Path(sys.argv[1]), stack))
    print_table(["Memories", "Ranking", "Recall@5", "Recall@10", "p50 ms"], table)
