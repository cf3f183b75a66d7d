"""Search with a query."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from dynamem.clock import Clock
from dynamem.memories.namespaces import NamespaceFinder
from dynamem.memories.presenting import Presenter
from dynamem.rules.grants import Caller
from dynamem.rules.requests import Search
from dynamem.rules.responses import SearchResult
from dynamem.rules.selection import out_of_reach
from dynamem.search.confirm import Choose
from dynamem.search.embeddings import Embeddings
from dynamem.search.pool import Ceilings, Choice, Found, Pool, Question, as_candidate, by_similarity
from dynamem.search.score import rank
from dynamem.search.stages import Stages
from dynamem.search.words import Query

PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Searcher:
    stages: Stages
    embeddings: Embeddings
    finder: NamespaceFinder
    presenter: Presenter
    clock: Clock

    def search(self, request: Search, caller: Caller) -> SearchResult:
        if not request.limit:
            return {"items": [], "complete": True}
        selection, query = request.selection, request.query or ""
        question = Question(
            selection,
            self.finder.to_merge(selection),
            count=request.limit + request.offset,
            audience=(caller, tuple(selection.roots)),
            patience=0 if request.partial else PATIENCE_SECONDS,
            words=Query(query) if request.mode == "hybrid" else None,
            min_score=request.min_score,
        )
        best, waiter, within_reach, all_words = self.stages.answer(
            question,
            lambda: self.embeddings.of_query(query, question.audience),
            lambda ceilings: self._chooser(question, ceilings),
        )
        if waiter.waiting and not request.partial:
            raise waiter.refusal()
        if not (within_reach or request.partial):
            raise out_of_reach(", ask for fewer, or set partial")
        if not best and request.scope is None:
            self.finder.refuse_empty_parents(selection.roots)
        best = best[request.offset :]
        items = self.presenter.items((found.memory for found, _ in best), request.refresh_ttl)
        for item, (found, score) in zip(items, best, strict=True):
            item["score"] = score
            if question.words and found.similarity is not None:
                item["similarity"] = found.similarity
        return {"items": items, "complete": within_reach and all_words and not waiter.waiting}

    def _chooser(self, question: Question, ceilings: Ceilings) -> Choose:
        floor, words = question.min_score, question.words
        if words is None:
            return lambda pool, count: by_similarity(pool, count, floor)
        now = datetime.fromtimestamp(self.clock.now(), UTC)

        def may_be_a_hit(found: Found) -> bool:
            # One that the index has not shown is no closer than its ceiling, or has no vector.
            at_most = found.similarity
            if at_most is None:
                at_most = ceilings.get(found.memory.address.namespace)
            return at_most is not None and at_most >= (-math.inf if floor is None else floor)

        def choose(pool: Pool, count: int) -> list[Choice]:
            ranked = rank(words, [as_candidate(found) for found in pool.values() if found], now)
            hits = (
                Choice(candidate.address, score)
                for candidate, score in ranked
                if (found := pool[candidate.address]) and may_be_a_hit(found)
            )
            return list(islice(hits, count))

        return choose
