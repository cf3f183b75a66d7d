"""The rows that count a minute's model calls."""

from dynamem.storage.attributes import decode_row
from dynamem.storage.table import Table, row_key

_DAY = 24 * 60 * 60


class Allowance:
    def __init__(self, table: Table, kind: str = "") -> None:
        self._table = table
        self._suffix = kind and f"#{kind}"

    def add(self, minute: int, calls: int) -> int:
        """Count calls, and return the minute's count before them."""
        reply = self._table.call(
            "update_item",
            {"calls": calls, "expires_at": minute * 60 + _DAY},
            Key=row_key(("allowance", f"{minute}{self._suffix}")),
            UpdateExpression="SET expires_at = :expires_at ADD #calls :calls",
            ReturnValues="ALL_NEW",
        )
        return int(decode_row(reply["Attributes"])["calls"]) - calls
