"""Deleting expired rows as DynamoDB's TTL does.

MiniStack's own thread for this writes no stream record, and can delete a row that a request has
just replaced.
"""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

_STOCK_THREAD = "dynamodb-ttl-reaper"
_DYNAMODB_ITSELF = {"type": "Service", "principalId": "dynamodb.amazonaws.com"}

_is_expiry = ContextVar("is_expiry", default=False)


def take_over_expiry(dynamodb: Any) -> Callable[[], None]:
    """Disarm MiniStack's thread, and return a function that deletes whatever has expired."""
    stock_remove, stock_record = dynamodb._remove_item, dynamodb._build_change_record

    def remove(*arguments: Any) -> Any:
        # The thread starts on import and cannot be stopped, so its deletions are ignored.
        is_stock = threading.current_thread().name == _STOCK_THREAD
        return None if is_stock else stock_remove(*arguments)

    def record(*arguments: Any) -> Any:
        identity = {"userIdentity": _DYNAMODB_ITSELF} if _is_expiry.get() else {}
        return stock_record(*arguments) | identity

    def delete_expired() -> None:
        _is_expiry.set(True)
        for (account, region, name), ttl in dynamodb._ttl_settings.all_items():
            table = dynamodb._tables.get_scoped(account, region, name)
            if table and ttl.get("TimeToLiveStatus") == "ENABLED":
                with dynamodb.request_scope(account, region):
                    for key in _expired_keys(table, ttl["AttributeName"]):
                        row = dynamodb._remove_item(table, *key)
                        dynamodb._emit_stream_event(name, "REMOVE", row, None)

    dynamodb._remove_item, dynamodb._build_change_record = remove, record
    return lambda: copy_context().run(delete_expired)


def respell_identity_for_get_records(streams: Any) -> None:
    """Records are kept as Lambda receives them. The Streams API capitalises the same fields."""
    stock_page = streams._cap_page_bytes
    identity = {name[0].upper() + name[1:]: value for name, value in _DYNAMODB_ITSELF.items()}
    streams._cap_page_bytes = lambda records: [
        record | {"userIdentity": identity} if "userIdentity" in record else record
        for record in stock_page(records)
    ]


def _expired_keys(table: dict[str, Any], attribute: str) -> list[tuple[str, str]]:
    now = time.time()
    return [
        (pk, sk)
        for pk, partition in table["items"].items()
        for sk, row in partition.items()
        if float(row.get(attribute, {}).get("N", "inf")) <= now
    ]
