"""`dynamem check`: the work that a stack does after it has answered.

Each check here is a generator that yields None while it waits. They take turns, so all of them
together take as long as the slowest.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from dynamem.clock import Clock
from dynamem.operations.check_results import (
    TTL_MINUTES,
    Result,
    Send,
    failed,
    failed_with,
    is_denied,
    not_checked,
    passed,
    remedy_in,
)
from dynamem.operations.check_routes import new_memory
from dynamem.operations.check_stack import Diagnosis, Function, Indexes
from dynamem.rules.errors import DynamemError, Throttled
from dynamem.rules.expiry import URGENT_SECONDS
from dynamem.rules.namespaces import Namespace
from dynamem.rules.responses import StatusResult
from dynamem.rules.times import Span, iso
from dynamem.rules.values import Json
from dynamem.storage.journal import INDEX_LAG_SECONDS
from dynamem.storage.timeline import TIMELINE_NAME
from dynamem.storage.vector_index import INDEX_NAME

EMBED = "time to embed"
VECTOR_LAG = "vector index lag"
TIMELINE_LAG = "timeline index lag"
REFRESH = "refresh through the queue"
FACTS = "fact extraction"
NAMES = (EMBED, VECTOR_LAG, TIMELINE_LAG, REFRESH, FACTS)

ALLOWED_LAG = INDEX_LAG_SECONDS - 1  # The journal's last second is for clocks that differ.

_TURN_SECONDS = 0.1
_CHAT_SECONDS = 15  # For a cold start of `extract`, and one short call to its model.
_PERMISSIONS = {
    VECTOR_LAG: f"dynamodb:SearchVectors on the table's index/{INDEX_NAME}",
    TIMELINE_LAG: f"dynamodb:Query on the table's index/{TIMELINE_NAME}",
}

Watch = Iterator[Result | None]


class _Wait(NamedTuple):
    """What was awaited happened between these times, in seconds from the start of the wait."""

    last_missed: float
    seen: float | None


@dataclass(frozen=True)
class Background:
    send: Send
    root: Namespace
    indexes: Indexes | None
    why_idle: Callable[[Function, float], Diagnosis | None]
    has_facts: bool | None  # None where the caller cannot tell.
    facts_delay: float | None
    is_local: bool
    patience: float
    clock: Clock

    def check(self) -> Iterator[Result]:
        watches = {
            TIMELINE_LAG: self._timeline(),
            EMBED: self._embedding(),
            REFRESH: self._refresh(),
            FACTS: self._facts(),
        }
        while watches:
            for name, watch in list(watches.items()):
                try:
                    while result := next(watch):
                        yield result
                except StopIteration:
                    del watches[name]
                except DynamemError as error:
                    del watches[name]
                    yield failed_with(name, error)
                    if name == EMBED:
                        yield not_checked(VECTOR_LAG, "no memory got a vector")
            self.clock.sleep(_TURN_SECONDS)

    def _timeline(self) -> Watch:
        namespace = (*self.root, "timeline")
        self.send("put", new_memory(namespace, "probe"))
        yield from self._lag(
            TIMELINE_LAG, lambda indexes: any(chain(*indexes.timeline.pages(namespace, Span())))
        )

    def _embedding(self) -> Watch:
        # Nothing searches this namespace, since a search would ask the pipeline to look again,
        # by way of a queue, and so hide a stream that has stopped.
        namespace, since = (*self.root, "vectors"), self.clock.now()
        self.send("put", new_memory(namespace, "probe", embedded=True))
        wait = yield from self._until(lambda: self._get(namespace)["index_state"] != "pending")
        if wait.seen is None or self._get(namespace)["index_state"] != "indexed":
            cause, remedy = self._why_no_vector(since, was_refused=wait.seen is not None)
            yield failed(EMBED, f"no vector after {wait.last_missed:.0f} s: {cause}", remedy)
            yield not_checked(VECTOR_LAG, "no memory got a vector")
            return
        yield passed(EMBED, wait.seen)
        yield from self._lag(
            VECTOR_LAG,
            lambda it: it.vectors.nearest(namespace, [1.0] * it.dimensions, 1, values=False).hits,
        )

    def _why_no_vector(self, since: float, *, was_refused: bool) -> Diagnosis:
        if was_refused:
            return Diagnosis(
                "the model refused the text, or gave a vector that does not fit the index",
                "check the stack's EmbeddingModelId and Dimensions; `dynamem status` lists other "
                "memories that failed, with the reason",
            )
        if found := self.why_idle("Embed", since):
            return found
        status = self._status()
        for problem in status["problems"] if status and not status["model_answers"] else ():
            if "Bedrock" in problem and (remedy := remedy_in(problem)):
                return Diagnosis(problem, remedy)
        return Diagnosis(
            "the stream is stopped or behind, or the embed function is failing",
            "see that the embed function's event source mapping is enabled, and read its log. "
            "Just after a deploy or a large import, try again later",
        )

    def _lag(self, name: str, is_shown: Callable[[Indexes], object]) -> Watch:
        """The service hides the lag behind its journal, so only the index itself can tell."""
        if not (indexes := self.indexes):
            remedy = f"give --stack, with credentials that are allowed {_PERMISSIONS[name]}"
            yield not_checked(name, "it is measured on the table itself", remedy)
            return
        try:
            wait = yield from self._until(lambda: is_shown(indexes), at_least=2 * ALLOWED_LAG)
        except DynamemError as error:
            if is_denied(error):
                remedy = f"allow your own credentials {_PERMISSIONS[name]}"
                yield not_checked(name, "the index may not be read", remedy)
            else:
                yield failed_with(name, error)
            return
        if wait.last_missed > ALLOWED_LAG:
            yield failed(
                name,
                f"a write was still missing from the index after {wait.last_missed:.1f} s, and "
                f"{ALLOWED_LAG} s are allowed, so searches can miss recent writes",
                "see in CloudWatch whether the index is throttled or still being filled, and check "
                "again once bulk writes have ended. If it lasts, raise INDEX_LAG_SECONDS in "
                "dynamem/storage/journal.py above the lag, and deploy again",
                wait.seen,
            )
        elif wait.seen is None or wait.seen > ALLOWED_LAG:
            reason = "the index was read too slowly, or was throttled, to tell"
            yield not_checked(name, reason, "run the check again")
        else:
            yield passed(name, wait.seen, f"{ALLOWED_LAG} s are allowed")

    def _refresh(self) -> Watch:
        namespace, since = (*self.root, "refresh"), self.clock.now()
        # A function that cannot reach the queue refreshes in line, and says nothing. A busy queue
        # may be as quick as that once, but hardly five times running.
        for key in "abcde":
            # Less than its TTL is left, so a read extends it; but not so little that it is urgent.
            expiry = iso(self.clock.now() + 2 * URGENT_SECONDS)
            self.send("put", {**new_memory(namespace, key), "expires_at": expiry})
            before = self._get(namespace, key)["expires_at"]
            self._get(namespace, key, refresh=True)
            if self._get(namespace, key)["expires_at"] == before:
                break
        else:
            if self.is_local:
                reason = "the local queue, which gathers no batches, was too quick to be seen"
                yield not_checked(REFRESH, reason)
                return
            yield failed(
                REFRESH,
                "reads refresh memories themselves, as they do when the queue refuses them",
                "see that the refresh queue exists, and that the items and search functions' roles "
                "are allowed sqs:SendMessage on it",
            )
            return
        wait = yield from self._until(
            lambda: self._get(namespace, key)["expires_at"] != before, every=0.5
        )
        if wait.seen is not None:
            yield passed(REFRESH, wait.seen)
            return
        cause, remedy = self.why_idle("RefreshTtl", since) or (
            "the queue is stopped or behind, or the refresh_ttl function is failing",
            "see that the function's event source mapping is enabled, and read its log",
        )
        yield failed(REFRESH, f"not extended after {wait.last_missed:.0f} s: {cause}", remedy)

    def _facts(self) -> Watch:
        needed = (self.facts_delay or 0) + _CHAT_SECONDS
        if self.has_facts is None:
            yield not_checked(FACTS, "only `status` tells whether facts are on", "give --stack")
        elif not self.has_facts:
            yield not_checked(FACTS, "the stack has no FactsModelId")
        elif needed > self.patience:
            reason = "the stack waits too long before it extracts"
            yield not_checked(FACTS, reason, f"give --wait {needed:.0f}")
        else:
            labels, since = [*self.root, "facts"], self.clock.now()
            message = {"role": "user", "content": "I live in Lisbon, and I am allergic to peanuts."}
            added = {"namespace": labels, "messages": [message], "ttl": TTL_MINUTES}
            self.send("add_messages", added)
            facts = {"namespace_prefix": labels, "filter": {"kind": "fact"}}
            wait = yield from self._until(lambda: self.send("count", facts)["count"], every=1)
            yield self._no_fact(since, wait) if wait.seen is None else passed(FACTS, wait.seen)

    def _no_fact(self, since: float, wait: _Wait) -> Result:
        waited, status = f"no fact after {wait.last_missed:.0f} s", self._status()
        for problem in status["problems"] if status else ():
            if problem.startswith("facts of"):
                remedy = remedy_in(problem) or "choose a FactsModelId that is better at tool calls"
                return failed(FACTS, f"{waited}: {problem}", remedy)
        if found := self.why_idle("Extract", since):
            return failed(FACTS, f"{waited}: {found.cause}", found.remedy)
        if self.facts_delay is None:
            reason = f"{waited}, but the stack's FactsDelaySeconds may be longer than that"
            return not_checked(FACTS, reason, "give --stack, or a longer --wait")
        return failed(
            FACTS,
            f"{waited}: the stream or the model is behind, or the model gave no fact with a quote",
            'try a longer --wait. If the extract function logs "extracted" with nothing kept, '
            "choose another FactsModelId",
        )

    def _until(
        self, has_happened: Callable[[], object], every: float = 0, at_least: float = 0
    ) -> Generator[None, None, _Wait]:
        """A miss is timed before its look and a hit after it, so a slow look proves nothing."""
        started, missed = self.clock.now(), 0.0
        while True:
            looked = self.clock.now() - started
            with suppress(Throttled):
                if has_happened():
                    return _Wait(missed, self.clock.now() - started)
                missed = looked
            if looked >= max(self.patience, at_least):
                return _Wait(missed, None)
            yield None
            while self.clock.now() - started < looked + every:
                yield None

    def _get(self, namespace: Namespace, key: str = "probe", *, refresh: bool = False) -> Json:
        fields = {"namespace": list(namespace), "key": key, "refresh_ttl": refresh}
        if (item := self.send("get", fields)) is None:
            raise DynamemError("a memory that the check had just written is gone")
        return item

    def _status(self) -> StatusResult | None:
        with suppress(DynamemError):  # Its own check has reported that.
            status: StatusResult = self.send("status", {})
            return status
        return None
