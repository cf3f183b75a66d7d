"""`dynamem demo`: the pipeline from end to end, and then a conversation, on a local stack."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from dynamem.cli.output import preview, print_table, say
from dynamem.client.memory_client import MemoryClient
from dynamem.local.process import local_stack
from dynamem.rules.errors import Unavailable
from dynamem.rules.responses import Item

_NAMESPACE = ("support", "acme")
_MEMORIES = {
    "proxy": "Their corporate proxy closes idle sockets after 60 seconds.",
    "contact": "They prefer email over phone calls.",
    "sdk": "Their SDK build is pinned to version 2.14.",
}
_QUESTION = "Why does my connection drop after a minute of inactivity?"

_USER = ("users", "ann")
_CHAT = {  # By how many days ago it was said.
    35: [
        ("user", "I have started training for the Lisbon marathon in October."),
        ("assistant", "Good luck! How far are your long runs at the moment?"),
        ("user", "About 14 km, on Sundays."),
    ],
    21: [
        ("user", "Can you suggest a quick dinner? I am vegetarian."),
        ("assistant", "Chickpea curry takes twenty minutes."),
    ],
    8: [
        ("user", "My left knee has been sore since the last long run."),
        ("assistant", "Rest it for a week, and see a physiotherapist if it lasts."),
    ],
    2: [
        ("user", "The boiler is being serviced on Thursday."),
        ("assistant", "I will keep that morning free."),
    ],
}
_PROMPT = "How should I plan next week's running?"


def run_demo() -> None:
    say("Starting the stack on this machine (the first run downloads a 23 MB model)...")
    started = time.monotonic()
    parameters = ("--parameter=Fields=text", "--parameter=DefaultTtlMinutes=1440")
    with local_stack(*parameters) as stack, MemoryClient(stack.url) as client:
        say(f"Ready in {time.monotonic() - started:.1f} s at {stack.url}")
        _store(client)
        _recall(client)
        _converse(client)
    say()
    say("Stopped. `dynamem local` keeps such a stack running.")


def _store(client: MemoryClient) -> None:
    _heading("1. Store three memories. A put returns at once; the stream embeds them afterwards.")
    started = time.monotonic()
    client.batch(
        {"op": "put", "namespace": _NAMESPACE, "key": key, "value": {"text": text}}
        for key, text in _MEMORIES.items()
    )
    stored = client.search(_NAMESPACE, refresh_ttl=False)["items"]
    rows = [(item["key"], item["index_state"], preview(item["value"])) for item in stored]
    print_table(["key", "state", "text"], rows)
    for key in _MEMORIES:
        item = _wait_for(client, key, lambda item: item["index_state"] == "indexed")
        say(f"{key} is {item['index_state']} after {time.monotonic() - started:.1f} s")


def _recall(client: MemoryClient) -> None:
    _heading(f"2. Ask: {_QUESTION}")
    hits = client.search(_NAMESPACE, query=_QUESTION, refresh_ttl=False)["items"]
    rows = [(f"{hit['score']:.3f}", hit["key"], preview(hit["value"])) for hit in hits]
    print_table(["score", "key", "text"], rows)

    _heading("3. Recall the best hit, which extends its one-day life. The others are left alone.")
    time.sleep(1)  # Expiry has whole seconds, and a memory with its full TTL left is not extended.
    [best] = client.search(_NAMESPACE, query=_QUESTION, limit=1)["items"]
    _wait_for(client, best["key"], lambda item: item["expires_at"] != best["expires_at"])
    after = {item["key"]: item for item in client.items(_NAMESPACE)}
    print_table(
        ["key", "was to expire", "now expires", "moved"],
        [_move(hit, after[hit["key"]]) for hit in hits],
    )


def _converse(client: MemoryClient) -> None:
    _heading("4. Add a conversation that went on for five weeks.")
    for days_ago, turns in _CHAT.items():
        at = datetime.now(UTC) - timedelta(days=days_ago)
        messages = [{"role": role, "content": text, "at": at} for role, text in turns]
        client.add_messages(_USER, messages, session=f"{at:%F}")
        for role, text in turns:
            say(f"{at:%F}  {role:<9}  {text}")
    for item in client.items(_USER):
        _wait_for(client, item["key"], lambda item: item["index_state"] == "indexed", _USER)

    _heading(f"5. Recall the context for a prompt: {_PROMPT}")
    for line in client.recall(_USER, _PROMPT, limit=4)["context"].splitlines():
        say(line)


def _move(before: Item, after: Item) -> tuple[str, ...]:
    old, new = (datetime.fromisoformat(item["expires_at"] or "") for item in (before, after))
    minutes = (new - old).total_seconds() / 60
    return before["key"], f"{old:%F %T}", f"{new:%F %T}", f"{minutes:+.0f} min"


def _heading(text: str) -> None:
    say()
    say(text)


def _wait_for(
    client: MemoryClient,
    key: str,
    is_ready: Callable[[Item], bool],
    namespace: tuple[str, ...] = _NAMESPACE,
) -> Item:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        item = client.get(namespace, key, refresh_ttl=False)
        if item and is_ready(item):
            return item
        time.sleep(0.1)
    raise Unavailable(f"the pipeline did not handle {key} within a minute")
