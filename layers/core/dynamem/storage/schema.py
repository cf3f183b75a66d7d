"""Creating the tables, and adding to them what they lack."""

from collections.abc import Callable, Mapping
from typing import Any

from dynamem.clock import Clock
from dynamem.rules.errors import InvalidRequest, SetupFailed, Unavailable
from dynamem.rules.scores import DistanceFunction
from dynamem.storage.table import Table
from dynamem.storage.timeline import TIMELINE_DEFINITION, TIMELINE_NAME
from dynamem.storage.vector_index import INDEX_NAME

_KEYS = [{"AttributeName": "PK", "KeyType": "HASH"}, {"AttributeName": "SK", "KeyType": "RANGE"}]
_KEY_TYPES = [{"AttributeName": name, "AttributeType": "S"} for name in ("PK", "SK")]
TIMELINE_KEY_TYPES = [*_KEY_TYPES, {"AttributeName": "created_at", "AttributeType": "S"}]
_PATIENCE_SECONDS = 2 * 60 * 60  # Adding an index takes minutes even on a tiny table.


class Schema:
    def __init__(self, table: Table, clock: Clock) -> None:
        self.name = table.name
        self._table = table
        self._clock = clock

    def describe(self) -> dict[str, Any] | None:
        try:
            description: dict[str, Any] = self._table.call("describe_table")["Table"]
        except Unavailable as error:
            if error.aws_code != "ResourceNotFoundException":
                raise
            return None
        return description

    def index(self) -> dict[str, Any] | None:
        indexes = (self.describe() or {}).get("VectorIndexes", [])
        return next((index for index in indexes if index["IndexName"] == INDEX_NAME), None)

    def key_arn(self) -> str | None:
        return ((self.describe() or {}).get("SSEDescription") or {}).get("KMSMasterKeyArn")

    def ensure_table(self, options: Mapping[str, Any]) -> None:
        if found := self.describe():
            if found["KeySchema"] != _KEYS or any(
                key not in found["AttributeDefinitions"] for key in _KEY_TYPES
            ):
                raise InvalidRequest(f"table {self._table.name} is not keyed by strings PK and SK")
        else:
            shape = {"KeySchema": _KEYS, "AttributeDefinitions": _KEY_TYPES, **options}
            self._change("create_table", BillingMode="PAY_PER_REQUEST", **shape)
        self._wait_for_table()

    def ensure_index(self, dimensions: int, distance: DistanceFunction) -> None:
        if not self.index():
            self._change(
                "update_table",
                AttributeDefinitions=_KEY_TYPES,
                VectorIndexUpdates=[{"Create": index_definition(dimensions, distance)}],
            )
        self.wait("the vector index", lambda: _is_built(self.index() or {}))
        self._wait_for_table()

    def ensure_timeline(self) -> None:
        if not self._timeline():
            found = self.describe() or {}
            create = dict(TIMELINE_DEFINITION)
            if found.get("BillingModeSummary", {}).get("BillingMode") != "PAY_PER_REQUEST":
                units = ("ReadCapacityUnits", "WriteCapacityUnits")
                create["ProvisionedThroughput"] = {
                    u: found["ProvisionedThroughput"][u] for u in units
                }
            self._change(
                "update_table",
                AttributeDefinitions=TIMELINE_KEY_TYPES,
                GlobalSecondaryIndexUpdates=[{"Create": create}],
            )
        elif self._timeline()["KeySchema"] != TIMELINE_DEFINITION["KeySchema"]:
            raise InvalidRequest(f"{self._table.name} has another index named {TIMELINE_NAME}")
        self.wait("the timeline index", lambda: _is_built(self._timeline()))
        self._wait_for_table()

    def check_index(self, dimensions: int, distance: DistanceFunction) -> None:
        """Refuse a table that has, or could only get, another index than this."""
        billing = (found := self.describe() or {}).get("BillingModeSummary", {})
        if found and billing.get("BillingMode") != "PAY_PER_REQUEST":
            raise InvalidRequest(f"a vector index needs {self._table.name} to be on-demand")
        index = self.index() or {}
        for name, wanted in (("Dimensions", dimensions), ("DistanceFunction", distance)):
            if index.get(name, wanted) != wanted:
                raise InvalidRequest(
                    f"the vector index of {self._table.name} has {name} {index[name]}, not "
                    f"{wanted}, and cannot be changed; use {index[name]} or another table"
                )

    def ensure_ttl(self) -> None:
        ttl = self._table.call("describe_time_to_live")["TimeToLiveDescription"]
        if ttl["TimeToLiveStatus"] not in ("ENABLED", "ENABLING"):
            wanted = {"Enabled": True, "AttributeName": "expires_at"}
            self._table.call("update_time_to_live", TimeToLiveSpecification=wanted)
        elif ttl["AttributeName"] != "expires_at":
            raise InvalidRequest(
                f"table {self._table.name} expires rows by {ttl['AttributeName']}; "
                "dynamem needs expires_at"
            )

    def ensure_stream(self) -> str:
        """Return the stream's ARN. Any view type will do, since only keys are read."""
        if not ((self.describe() or {}).get("StreamSpecification") or {}).get("StreamEnabled"):
            wanted = {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
            self._change("update_table", StreamSpecification=wanted)
            self._wait_for_table()
        return str((self.describe() or {})["LatestStreamArn"])

    def wait(self, what: str, is_ready: Callable[[], bool]) -> None:
        started = self._clock.now()
        while not is_ready():
            waited = self._clock.now() - started
            if waited > _PATIENCE_SECONDS:
                raise SetupFailed(f"{what} of {self._table.name} is still not ready; run again")
            self._clock.sleep(min(0.2 + waited / 4, 10))

    def _change(self, operation: str, **params: Any) -> None:
        try:
            self._table.call(operation, **params)
        except Unavailable as error:
            # Another process that is setting the same table up got there first.
            if (operation, error.aws_code) != ("create_table", "ResourceInUseException"):
                raise

    def _wait_for_table(self) -> None:
        self.wait("the status", lambda: (self.describe() or {}).get("TableStatus") == "ACTIVE")

    def _timeline(self) -> dict[str, Any]:
        indexes = (self.describe() or {}).get("GlobalSecondaryIndexes", [])
        return next((index for index in indexes if index["IndexName"] == TIMELINE_NAME), {})


def _is_built(index: Mapping[str, Any]) -> bool:
    return index.get("IndexStatus") == "ACTIVE" and not index.get("Backfilling")


def index_definition(dimensions: int, distance: DistanceFunction) -> dict[str, Any]:
    return {
        "IndexName": INDEX_NAME,
        "VectorAttribute": {"AttributeName": "embedding"},
        "SearchSchema": [{"AttributeName": "PK", "SearchSchemaElementType": "HASH"}],
        "Projection": {"ProjectionType": "ALL"},
        "Dimensions": dimensions,
        "DistanceFunction": distance,
    }
