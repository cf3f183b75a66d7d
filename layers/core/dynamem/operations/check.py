"""`dynamem check`: proving a deployed stack, in a namespace that is then erased."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from dynamem.clock import Clock
from dynamem.operations import check_background, check_gateway
from dynamem.operations.check_gateway import AUTHORIZERS, DELETE_WITH_BODY, Api
from dynamem.operations.check_results import (
    TTL_MINUTES,
    Result,
    Send,
    failed,
    not_checked,
    passed,
)
from dynamem.operations.check_routes import Routes, routes_not_checked
from dynamem.operations.check_stack import DeployedStack
from dynamem.rules.errors import DynamemError, Throttled, Unavailable
from dynamem.rules.namespaces import Namespace, check_namespace

CLEAN_UP = "clean-up"


def own_namespace(parent: Namespace) -> Namespace:
    """Random, so that erasing it can take nobody's memories, nor those of another check."""
    return check_namespace([*parent, f"dynamem-check-{secrets.token_hex(6)}"])


@dataclass(frozen=True)
class Check:
    api: Api
    invoke: Send | None  # This and `stack` are None for a caller who has only the URL.
    stack: DeployedStack | None
    lacks_token: bool  # The API takes only tokens, and the caller has none.
    namespace: Namespace
    patience: float  # Seconds, for each piece of background work.
    clock: Clock

    def run(self, report: Callable[[Result], None]) -> None:
        """Report each result as it comes. The namespace is erased however this ends."""
        try:
            for result in self._results():
                report(result)
        finally:
            report(self._erase())

    def _results(self) -> Iterator[Result]:
        ways = {
            way: Routes(way, send, (*self.namespace, way), self.clock)
            for way, send in self._ways().items()
        }
        for routes in ways.values():
            yield from routes.check()
        if not self.invoke:
            yield not_checked("invoke", "a URL does not name the functions", "give --stack")
        if self.lacks_token:
            reason, remedy = "the API takes only tokens", "set DYNAMEM_TOKEN"
            yield from routes_not_checked("http", reason, remedy)
            yield not_checked(DELETE_WITH_BODY, reason, remedy)
        elif "put" in (http := ways["http"]).succeeded:
            yield check_gateway.check_delete_with_body(self.api, http.namespace, self.clock)
        else:
            yield not_checked(DELETE_WITH_BODY, "it needs the put, which failed")
        yield check_gateway.check_unsigned(self.api)
        if self.stack:
            yield check_gateway.check_authorizers(self.stack)
        else:
            remedy = "give --stack, with credentials that are allowed apigateway:GET"
            yield not_checked(AUTHORIZERS, "they are read from API Gateway", remedy)
        working = [routes for routes in ways.values() if {"put", "get"} <= routes.succeeded]
        if working:
            yield from self._background(working[0]).check()
        else:
            for name in check_background.NAMES:
                yield not_checked(name, "it needs a put and a get that work")

    def _ways(self) -> dict[str, Send]:
        ways = {"invoke": self.invoke, "http": None if self.lacks_token else self.api.send}
        return {way: send for way, send in ways.items() if send}

    def _background(self, routes: Routes) -> check_background.Background:
        stack, has_facts = self.stack, None
        if stack:
            has_facts = bool(stack.parameters["FactsModelId"])
        elif routes.status:
            has_facts = "facts" in routes.status
        return check_background.Background(
            routes.send,
            self.namespace,
            indexes=stack.indexes(self.clock) if stack else None,
            why_idle=stack.why_idle if stack else lambda *_: None,
            has_facts=has_facts,
            facts_delay=float(stack.parameters["FactsDelaySeconds"]) if stack else None,
            is_local=self.api.is_local,
            patience=self.patience,
            clock=self.clock,
        )

    def _erase(self) -> Result:
        retrying = Retrying(  # Nobody else writes here, so an erase is safe to repeat.
            retry=retry_if_exception_type((Throttled, Unavailable)),
            stop=stop_after_attempt(3),
            wait=wait_fixed(1),
            sleep=self.clock.sleep,
            reraise=True,
        )
        dotted, cause = ".".join(self.namespace), "the erase did not finish"
        for send in self._ways().values():
            started = self.clock.now()
            try:
                if retrying(send, "erase", {"namespace": list(self.namespace)})["complete"]:
                    return passed(CLEAN_UP, self.clock.now() - started, f"erased {dotted}")
            except DynamemError as error:
                cause = error.message
        remedy = f"anything written expires in {TTL_MINUTES} minutes, or: dynamem erase {dotted}"
        return failed(CLEAN_UP, cause, remedy)
