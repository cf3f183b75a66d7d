"""A fact, and how it is kept in a memory."""

import json
from typing import NamedTuple

from dynamem.rules.conversation import FACT_PREFIX, TEXT_ONLY, fact_sources
from dynamem.rules.embedding import digest
from dynamem.rules.memory import Memory
from dynamem.rules.namespaces import Address
from dynamem.rules.times import respell
from dynamem.rules.values import Json, Object
from dynamem.search.repeats import plain

# The messages that one extraction quoted: each key, with the digest of its text at the time.
# A fact that came by import has no digests.
Support = dict[str, str | None]


class Claim(NamedTuple):
    """One statement, and the extractions that each support it by themselves."""

    text: str
    at: str
    support: tuple[Support, ...]

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(key for messages in self.support for key in messages))


class Life(NamedTuple):
    ttl: float | None
    expires_at: int | None


class Fact(NamedTuple):
    current: Claim
    previous: tuple[Claim, ...]  # What it replaced, newest first.
    life: Life
    is_edited: bool = False  # By a user, whose text then stays whatever happens.


def key_for(text: str) -> str:
    """A fact's key follows from its text, so the same fact cannot be stored twice."""
    return FACT_PREFIX + digest(plain(text))


def read_fact(memory: Memory) -> Fact | None:
    if fact_sources(memory) is None:
        return None
    value = memory.value
    recorded = json.loads(memory.evidence or "[]")
    entries = [value, *filter(_is_claim, _as_list(value.get("previous")))]
    times = [memory.created, *(respell(str(entry.get("at"))) for entry in entries[1:])]
    claims = []
    for position, (entry, time) in enumerate(zip(entries, times, strict=True)):
        sources = [key for key in _as_list(entry.get("sources")) if isinstance(key, str)]
        support = recorded[position][1] if position < len(recorded) else []
        if {key for messages in support for key in messages} != set(sources):
            support = [dict.fromkeys(sources)]
        claims.append(Claim(entry["text"], time or memory.created, tuple(support)))
    is_edited = memory.address.key != key_for(value["text"]) or (
        bool(recorded) and recorded[0][0] != digest(value["text"])
    )
    return Fact(claims[0], tuple(claims[1:]), Life(memory.ttl, memory.expires_at), is_edited)


def as_memory(address: Address, fact: Fact, stored: Memory | None) -> Memory:
    """Fields that a user has added to the stored fact are kept."""
    value: Object = {
        **(stored.value if stored else {}),
        "kind": "fact",
        "text": fact.current.text,
        "sources": fact.current.sources,
        "previous": [
            {"text": claim.text, "sources": claim.sources, "at": claim.at}
            for claim in fact.previous
        ],
    }
    evidence = [[digest(claim.text), claim.support] for claim in (fact.current, *fact.previous)]
    if fact.is_edited:
        evidence[0][0] = "edited"
    return Memory(
        address,
        value,
        created_at=fact.current.at,
        expires_at=fact.life.expires_at,
        ttl=fact.life.ttl,
        index=stored.index if stored else TEXT_ONLY,
        evidence=json.dumps(evidence, separators=(",", ":")),
    )


def _is_claim(entry: Json) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("text"), str)


def _as_list(found: Json) -> list[Json]:
    return found if isinstance(found, list) else []
