"""Logs and metrics, free of what users store and ask."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.utils import copy_config_to_registered_loggers
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from dynamem.rules.errors import DynamemError

NAMESPACE = "dynamem"
METRICS = {
    "EmbeddingFailures": MetricUnit.Count,
    "EmbeddingLag": MetricUnit.Seconds,
    "FactsCalls": MetricUnit.Count,
    "FactsFailures": MetricUnit.Count,
    "FactsTokens": MetricUnit.Count,
    "IncompleteSearches": MetricUnit.Count,
    "PutsWithoutText": MetricUnit.Count,
    "SearchLatency": MetricUnit.Milliseconds,
    "ServerErrors": MetricUnit.Count,
}


class Telemetry:
    def __init__(self, stack_name: str) -> None:
        self.log = Logger(service=stack_name)
        self._metrics = EphemeralMetrics(namespace=NAMESPACE, service=stack_name)
        logging.getLogger("dynamem")  # Registers it, so that it can be given the same format.
        copy_config_to_registered_loggers(self.log, include={"dynamem"})

    @contextmanager
    def invocation(self, lambda_context: Any, api_request_id: str | None = None) -> Iterator[None]:
        """Tag logs with request ids, send metrics, and let no error through but our own."""
        self.log.append_keys(
            request_id=lambda_context.aws_request_id, api_request_id=api_request_id
        )
        try:
            with self.contained():
                yield
        finally:
            if self._metrics.metric_set:
                self._metrics.flush_metrics()

    @contextmanager
    def contained(self) -> Iterator[None]:
        """Drop causes and libraries' messages, which Lambda would log and which may quote text."""
        try:
            yield
        except DynamemError as error:
            raise error from None
        except Exception as error:
            frames = traceback.format_tb(error.__traceback__)
            self.log.error("unexpected error", error_type=type(error).__name__, frames=frames)
            raise DynamemError("an unexpected error; the function's log has its place") from None

    def measure(self, name: str, value: float) -> None:
        self._metrics.add_metric(name, METRICS[name], value)
