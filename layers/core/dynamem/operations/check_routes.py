"""`dynamem check`: every operation once, with its answer compared to what it should be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dynamem.clock import Clock
from dynamem.operations.check_results import (
    REDEPLOY,
    TTL_MINUTES,
    Result,
    Send,
    failed,
    failed_with,
    lacks_grant,
    not_checked,
    passed,
    remedy_in,
)
from dynamem.rules.errors import DynamemError
from dynamem.rules.namespaces import Namespace
from dynamem.rules.operations import OPERATIONS
from dynamem.rules.responses import StatusResult
from dynamem.rules.values import Json, Object

TEXT = "The lighthouse keeper drinks green tea."

Step = tuple[Object, Callable[[Json], object]]  # A request's fields, and whether a reply is right.


def new_memory(namespace: Namespace, key: str, *, embedded: bool = False) -> Object:
    """Name the field to embed, since the stack's `Fields` may not include it."""
    return {
        "namespace": list(namespace),
        "key": key,
        "value": {"text": TEXT},
        "index": ["text"] if embedded else False,
        "ttl": TTL_MINUTES,
    }


def is_gone(send: Send, namespace: Namespace, key: str) -> bool:
    return send("get", {"namespace": list(namespace), "key": key, "refresh_ttl": False}) is None


@dataclass
class Routes:
    way: str  # How requests travel, for the results' names.
    send: Send
    namespace: Namespace
    clock: Clock
    status: StatusResult | None = None
    succeeded: set[str] = field(default_factory=set)

    def check(self) -> Iterator[Result]:
        yield self._status()
        for operation, step in self._steps().items():
            if operation == "put" or "put" in self.succeeded:
                yield self._attempt(operation, step)
            else:
                yield not_checked(f"{self.way} {operation}", "it needs the put, which failed")

    def _status(self) -> Result:
        name, started = f"{self.way} status", self.clock.now()
        try:
            self.status = status = self.send("status", {})
        except DynamemError as error:
            if lacks_grant(error):
                reason = "the route answers, but not to a caller that Grants confine"
                return not_checked(name, reason, "direct invoke, with --stack, is not confined")
            return failed_with(name, error)
        seconds = self.clock.now() - started
        if status["healthy"]:
            return passed(name, seconds)
        cause = ". ".join(status["problems"])
        remedy = remedy_in(cause) or "`dynamem status` says more; docs/runbook.md has each remedy"
        return failed(name, cause, remedy, seconds)

    def _attempt(self, operation: str, step: Step) -> Result:
        (fields, is_right), name, started = step, f"{self.way} {operation}", self.clock.now()
        try:
            reply = self.send(operation, fields)
            seconds = self.clock.now() - started
            if not is_right(reply):
                return failed(name, f"the answer does not fit what was written: {reply}", REDEPLOY)
        except DynamemError as error:
            return failed_with(name, error)
        self.succeeded.add(operation)
        return passed(name, seconds)

    def _steps(self) -> dict[str, Step]:
        """Return the steps in their order. Later ones prove that earlier writes took effect."""
        labels = list(self.namespace)
        item, no_refresh = {"namespace": labels, "key": "put"}, {"refresh_ttl": False}
        # Not the user's, so that a stack with facts does not pay a chat model to read it.
        message = {"role": "assistant", "content": "The ferry leaves at noon."}

        def finds_it(reply: Json) -> bool:
            return [hit["key"] for hit in reply["items"][:1]] == ["put"]

        return {
            "put": (new_memory(self.namespace, "put", embedded=True), lambda _: True),
            "get": (item | no_refresh, lambda found: found and found["value"] == {"text": TEXT}),
            "update": (
                item | {"patch": {"seen": True}},
                lambda found: found["value"] == {"text": TEXT, "seen": True},
            ),
            "batch": (
                {"ops": [{"op": "put", **new_memory(self.namespace, "batch")}]},
                lambda _: not is_gone(self.send, self.namespace, "batch"),
            ),
            "import": (
                {"items": [new_memory(self.namespace, "import")]},
                lambda reply: reply["outcomes"] == ["stored"],
            ),
            "add_messages": (
                {"namespace": labels, "messages": [message], "ttl": TTL_MINUTES},
                lambda reply: len(reply["keys"]) == 1,
            ),
            "count": ({"namespace_prefix": labels}, lambda reply: self._is_all(reply["count"])),
            "search": ({"namespace_prefix": labels, "query": TEXT, **no_refresh}, finds_it),
            "recall": ({"namespace": labels, "query": TEXT, **no_refresh}, finds_it),
            "list_namespaces": ({"prefix": labels}, lambda reply: reply["namespaces"] == [labels]),
            "delete": (item, lambda _: is_gone(self.send, self.namespace, "put")),
            "erase": (
                {"namespace": labels},
                lambda reply: reply["complete"] and is_gone(self.send, self.namespace, "import"),
            ),
        }

    def _is_all(self, count: int) -> bool:
        """A write that failed may have been applied all the same."""
        writes = {"put", "batch", "import", "add_messages"}
        return len(writes & self.succeeded) <= count <= len(writes)


def routes_not_checked(way: str, reason: str, remedy: str) -> list[Result]:
    return [not_checked(f"{way} {operation}", reason, remedy) for operation in OPERATIONS]
