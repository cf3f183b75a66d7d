"""Peak memory of each function on its largest inputs, and of import and export. Linux only."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.bench import figure, memory, print_table, running
from benchmarks.texts import question
from dynamem import MemoryClient
from tests.support.events import operation_event, sqs_event, stream_event

# Each is just under the limit of 350 KB. Tiny elements cost Python far more than DynamoDB.
VALUES = {
    "text": {"text": "proxy sockets, refund 返金 " * 12_300},
    "small numbers": {"text": "proxy", "list": [1] * 119_000},
    "empty lists": {"text": "proxy", "list": [[]] * 89_000},
}
PEAK = """
import atexit, re, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
"""
HANDLER = """
import json, runpy, types
context = types.SimpleNamespace(aws_request_id="1", get_remaining_time_in_millis=lambda: 240_000)
reply = runpy.run_path(f"functions/{sys.argv[1]}/app.py")["handler"](json.load(sys.stdin), context)
assert not reply.get("batchItemFailures"), reply
json.dumps(reply)
print("status", reply.get("statusCode", 200))
"""


def peak(code, *arguments, stdin=""):
    command = [sys.executable, "-c", PEAK + code, *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr + result.stdout
    refusal = re.search(r"^status ([45]\d\d)$", result.stdout, re.M)
    megabytes = f"{int(result.stderr.split()[-1]) // 1024} MB"
    return f"{megabytes} (answered {refusal[1]})" if refusal else megabytes


def function_peaks(value):
    def run(function, event):
        started = time.monotonic()
        megabytes = peak(HANDLER, function, stdin=json.dumps(event))
        return f"{megabytes}, {time.monotonic() - started:.0f} s"

    def search(**fields):
        return run(
            "search", operation_event("search", {"namespace_prefix": ["big", "0"], **fields})
        )

    ops = [
        {"op": "put", "namespace": ["big", "0"], "key": str(n), "value": value} for n in range(100)
    ]
    names = [["big", str(n)] for n in range(8)]
    with running(pipeline=False) as bench:
        batch = ops[: 6_000_000 // len(json.dumps(ops[0], separators=(",", ":")))]
        yield (
            "items: a batch of 6 MB",
            run(
                "items",
                {
                    **operation_event("batch", {}),
                    "body": json.dumps({"ops": batch}, separators=(",", ":")),
                },
            ),
        )
        client = MemoryClient(bench.url)
        for op in ops:  # One at a time: the back end is too slow to take many of these at once.
            client.batch([op])
        records = [("memories", ("big:0", str(n)), 0, "INSERT") for n in range(100)]
        yield "embed: 100 records", run("embed", stream_event(records))
        yield "search: 100 hits, all just written", search(query="proxy", limit=100)
        run("embed", stream_event(records))
        bench.control("forget_notes")
        bench.control("copy", "memories", "big:0", [":".join(name) for name in names[1:]])
        yield (
            "search: a listing of 1,000",
            search(namespace_prefix=None, namespaces=names, limit=1000),
        )
        yield (
            "search: hybrid, 8 namespaces",
            search(
                namespace_prefix=None, namespaces=names, query="proxy", mode="hybrid", limit=100
            ),
        )
        recall = {"namespaces": names, "query": "proxy"}
        yield "search: recall, 8 namespaces", run("search", operation_event("recall", recall))
        refreshes = [[[["big", "0"], str(n)], None, None, 1, 2] for n in range(50)]
        yield (
            "refresh_ttl: 10 messages",
            run("refresh_ttl", sqs_event([json.dumps({"refresh": refreshes})] * 10)),
        )


def recall_peaks():
    for count in (600, 6000, 60_000):
        with running() as bench:
            MemoryClient(bench.url).add_messages(["model"], [("user", "Hello")], session="s")
            bench.drain()
            bench.control("grow", "memories", "model", ["u"], count)
            client = MemoryClient(bench.url)
            timing = bench.time(
                lambda n, client=client: client.recall(["u"], question(n)), 5, warm_up=2
            )
            event = operation_event("recall", {"namespace": ["u"], "query": question(0)})
            megabytes = peak(HANDLER, "search", stdin=json.dumps(event))
            yield f"{count:,}", figure(timing.p50), figure(timing.read_units), megabytes


def transfer_peaks(file):
    cli = "from dynamem.cli.main import main; main()"
    for count in (2760, 27_600):
        with running(pipeline=False) as bench:
            items = (
                {"namespace": ["n", str(n % 5)], "key": str(n), "value": memory(n)}
                for n in range(count)
            )
            file.write_text("".join(json.dumps(item) + "\n" for item in items))
            imported = peak(cli, "import", file, "--url", bench.url)
            yield f"{count:,}", imported, peak(cli, "export", "-o", file, "--url", bench.url)
            assert len(file.read_text().splitlines()) == count


if __name__ == "__main__":
    columns = {name: dict(function_peaks(value)) for name, value in VALUES.items()}
    rows = [[work, *(column[work] for column in columns.values())] for work in columns["text"]]
    print_table(["Values of 350 KB of", *columns], rows)
    print_table(
        ["A recall among messages", "p50 ms", "Read units", "Peak MB"], list(recall_peaks())
    )
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["Memories", "import, peak MB", "export, peak MB"],
            list(transfer_peaks(Path(folder, "f"))),
        )
