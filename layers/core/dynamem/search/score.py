"""The one ranker, which recall and hybrid search share."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

import msgspec

from dynamem.rules.namespaces import Address
from dynamem.search import bm25, dates
from dynamem.search.words import Matches, Query


class Candidate(msgspec.Struct, frozen=True):
    address: Address
    text: str
    words: Matches
    created_at: str
    similarity: float | None = None
    role: str | None = None
    name: str | None = None
    session: str | None = None
    seq: int | None = None
    sources: tuple[str, ...] | None = None


class Scored(NamedTuple):
    candidate: Candidate
    score: float


def rank(query: Query, candidates: Sequence[Candidate], now: datetime) -> list[Scored]:
    """Return the candidates best first, with scores from 0 to 1."""
    ordered = sorted(candidates, key=attrgetter("address"))
    ordered.sort(key=lambda c: (c.created_at, c.seq or 0), reverse=True)
    texts = [c.words for c in ordered]
    values = bm25.term_values(query.weights, texts)
    words = bm25.relative(bm25.scores(values, texts, 0.6))
    known = sorted((c.similarity for c in ordered if c.similarity is not None), reverse=True)[:80]
    top = known[0] if known else 0.0
    span = max(top - known[-1], 0.08 * abs(top), 1e-9) if known else 1.0
    named = [(a.isoformat(), b.isoformat()) for a, b in dates.periods(query.text, now)]
    scored = []
    for c, word_score in zip(ordered, words, strict=True):
        total = word_score + (word_score > 0.5 and not query.exact.isdisjoint(c.words.counts))
        if c.similarity is not None:
            total += max(0.0, 1 - (top - c.similarity) / span)
        total += any(start <= c.created_at < end for start, end in named)
        scored.append(Scored(c, total / 4))
    return sorted(scored, key=attrgetter("score"), reverse=True)
