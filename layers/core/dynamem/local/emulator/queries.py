"""Making a Query cost its page, not its partition. A test holds the results equal to MiniStack's.

For every page, MiniStack sorts the whole partition and parses the key condition again for each
row. Here the partitions are kept sorted, and the rows that match are found by bisection.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import Any

Table = dict[str, Any]
Request = dict[str, Any]
Row = dict[str, Any]
# What orders a row, with the sort key first; and the row's key in its table.
Entry = tuple[tuple[Any, ...], tuple[str, str]]

_position = itemgetter(0)


def speed_up_queries(dynamodb: Any) -> None:
    stock_query, stock_index_item = dynamodb._query, dynamodb._index_item
    stock_paginate = dynamodb._paginate_evaluated_items

    def query(request: Request) -> Any:
        name = request.get("TableName")
        table = dynamodb._tables.get(name) if isinstance(name, str) else None
        if not (table and request.get("KeyConditionExpression")) or "KeyConditions" in request:
            return stock_query(request)
        if not (order := _order_of(dynamodb, table, request.get("IndexName"))):
            return stock_query(request)
        # The stock code runs against no rows, and is handed ours when it comes to cut the page.
        # So it still validates, filters and projects. Nothing else runs meanwhile.
        dynamodb._tables[name] = {**table, "items": {}, dynamodb._INDEX_MEMBERS: None}
        dynamodb._paginate_evaluated_items = lambda _, *rest: stock_paginate(
            order.matching(request), *rest
        )
        try:
            return stock_query(request)
        except ValueError as error:  # The key condition does not parse.
            return dynamodb.error_response_json("ValidationException", str(error), 400)
        finally:
            dynamodb._tables[name] = table
            dynamodb._paginate_evaluated_items = stock_paginate

    def index_item(table: Table, pk: str, sk: str, row: Row, add: bool) -> None:
        stock_index_item(table, pk, sk, row, add)
        for kept in (table.get(dynamodb._INDEX_MEMBERS) or {}).values():
            if isinstance(kept, _Order):
                (kept.add if add else kept.remove)((pk, sk), row)

    dynamodb._query, dynamodb._index_item = query, index_item


class _Order:
    """The partitions of a table or an index, each sorted."""

    def __init__(self, dynamodb: Any, table: Table, hash_name: str, sort_name: str) -> None:
        self._dynamodb = dynamodb
        self._rows: dict[str, dict[str, Row]] = table["items"]
        self._hash_name, self._sort_name = hash_name, sort_name
        self._sort_type = dynamodb._get_attr_type(table, sort_name)
        self._sorted_by = dynamodb._index_order_keys(table, sort_name)
        self._partitions: dict[str, list[Entry]] = defaultdict(list)
        for pk, partition in self._rows.items():
            for sk, row in partition.items():
                self.add((pk, sk), row)

    def add(self, key: tuple[str, str], row: Row) -> None:
        if (entries := self._partition_of(row)) is not None:
            insort(entries, (self._position_of(row), key))

    def remove(self, key: tuple[str, str], row: Row) -> None:
        if (entries := self._partition_of(row)) is not None:
            del entries[bisect_left(entries, (self._position_of(row), key))]

    def matching(self, request: Request) -> Iterator[Row]:
        """Yield the rows that meet the key condition, in the request's order, from its cursor."""
        condition = request["KeyConditionExpression"]
        values = request.get("ExpressionAttributeValues", {})
        names = request.get("ExpressionAttributeNames", {})
        wanted = self._dynamodb._extract_pk_from_condition(
            condition, values, names, self._hash_name
        )
        entries = self._partitions.get(wanted, [])

        def row_at(index: int) -> Row:
            pk, sk = entries[index][1]
            return self._rows[pk][sk]

        def fails(index: int) -> bool:
            return not self._dynamodb._evaluate_condition(
                condition, row_at(index), values, names, slot="KeyConditionExpression"
            )

        first, end, is_forward = 0, len(entries), request.get("ScanIndexForward", True)
        if (cursor := request.get("ExclusiveStartKey")) and is_forward:
            first = bisect_right(entries, self._position_of(cursor), key=_position)
        elif cursor:
            end = bisect_left(entries, self._position_of(cursor), key=_position)

        # Cut the partition wherever the sort key passes one of the request's values. Between two
        # cuts a comparison holds for all rows or for none, and begins_with for the first few.
        cuts = {first, end}
        for value in values.values():
            if self._sort_type in value:
                bound = self._dynamodb._sort_key_value(value, self._sort_type)
                for bisect in (bisect_left, bisect_right):
                    cuts.add(bisect(entries, bound, first, end, key=lambda entry: entry[0][0]))
        stretches = [range(*pair) for pair in pairwise(sorted(cuts))]
        for stretch in stretches if is_forward else reversed(stretches):
            matches = stretch[: bisect_left(stretch, True, key=fails)]
            yield from map(row_at, matches if is_forward else reversed(matches))

    def _partition_of(self, row: Row) -> list[Entry] | None:
        """Return None for a row that lacks the keys, which an index leaves out."""
        if self._hash_name not in row or self._sort_type not in row.get(self._sort_name, {}):
            return None
        return self._partitions[self._dynamodb._extract_key_val(row[self._hash_name])]

    def _position_of(self, row: Row) -> tuple[Any, ...]:
        return tuple(self._dynamodb._index_order_value(row, *by) for by in self._sorted_by)


def _order_of(dynamodb: Any, table: Table, index_name: str | None) -> _Order | None:
    """Return None unless there is one partition key, and one sort key of strings or numbers."""
    keyed = dynamodb._index_def(table, index_name) if index_name else table
    hashes, sorts = dynamodb._index_key_lists(keyed or {})
    if len(hashes) != 1 or len(sorts) != 1 or dynamodb._get_attr_type(table, sorts[0]) == "B":
        return None
    # MiniStack empties this cache when a table's rows or indexes are replaced, as ours must be.
    cache: dict[object, _Order] = dynamodb._index_members(table)
    if (key := (*hashes, *sorts)) not in cache:
        cache[key] = _Order(dynamodb, table, *key)
    return cache[key]
