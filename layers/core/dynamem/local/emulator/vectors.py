"""Making rows with vectors affordable. Tests hold the results equal to MiniStack's own."""

import json
import marshal
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np


def speed_up_vectors(dynamodb: Any) -> None:
    stock_search = dynamodb._search_vectors
    parsed: dict[tuple[str, str, str], tuple[object, Any]] = {}

    def vector_of(table: str, item: dict[str, Any]) -> Any:
        key = (table, item["PK"]["S"], item["SK"]["S"])
        if key not in parsed or parsed[key][0] is not item:
            numbers = [element["N"] for element in item["embedding"]["L"]]
            parsed[key] = item, np.array(numbers, dtype=np.float32)
        return parsed[key][1]

    def search(request: dict[str, Any]) -> Any:
        table = dynamodb._tables.get(request.get("TableName"))
        if not table or (table["pk_name"], table["sk_name"]) != ("PK", "SK"):
            return stock_search(request)
        # The stock code judges the request, against no rows. Nothing else runs meanwhile.
        dynamodb._tables[table["TableName"]] = {**table, "items": {}}
        try:
            verdict = stock_search(request)
        finally:
            dynamodb._tables[table["TableName"]] = table
        if verdict[0] != 200:
            return verdict
        [partition] = request["ExpressionAttributeValues"].values()
        items = [i for i in table["items"].get(partition["S"], {}).values() if "embedding" in i]
        if not items:
            return verdict
        function = table["VectorIndexes"][0]["DistanceFunction"]
        query = np.array([element["N"] for element in request["SearchVector"]], dtype=np.float32)
        scores = _distances(function, query, [vector_of(table["TableName"], i) for i in items])
        order = np.argsort(-scores if function == "DOT_PRODUCT" else scores, kind="stable")
        results = [
            {"Item": shown(items[i], request), "Score": float(np.float32(scores[i]))}
            for i in order[: request["TopK"]]
        ]
        return dynamodb.json_response({**json.loads(verdict[2]), "SearchResults": results})

    def shown(item: dict[str, Any], request: dict[str, Any]) -> Any:
        if projection := request.get("ProjectionExpression"):
            return dynamodb._project_item(
                item, projection, request.get("ExpressionAttributeNames", {})
            )
        return {name: attribute for name, attribute in item.items() if name != "embedding"}

    def deepcopy(value: Any) -> Any:
        try:
            return marshal.loads(marshal.dumps(value, 2))
        except ValueError:
            return stock_copy.deepcopy(value)

    def size(value: Any) -> Any:
        """Measure a list of numbers in one pass. Every page of a read measures all its rows."""
        if isinstance(value, dict) and len(value) == 1 and isinstance(value.get("L"), list):
            with suppress(KeyError, TypeError):  # It holds something other than numbers.
                numbers = map(itemgetter("N"), value["L"])
                return 3 + len(value["L"]) + sum(map(number_size, numbers))
        return stock_size(value)

    stock_copy, stock_size = dynamodb.copy, dynamodb._attribute_value_size
    number_size = lru_cache(2**17)(dynamodb._number_size_bytes)
    dynamodb._attribute_value_size = size
    dynamodb.copy = SimpleNamespace(copy=stock_copy.copy, deepcopy=deepcopy)
    dynamodb._search_vectors = search
    dynamodb._VECTOR_ALLOCATION_SECONDS = dynamodb._VECTOR_BACKFILL_SECONDS = 0


def _distances(function: str, query: Any, vectors: list[Any]) -> Any:
    matrix, query = np.array(vectors, dtype=np.float64), query.astype(np.float64)
    if function == "EUCLIDEAN":
        return np.linalg.norm(matrix - query, axis=1)
    dots = np.einsum("ij,j->i", matrix, query)
    if function == "DOT_PRODUCT":
        return dots
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(query)
    return 1 - np.divide(dots, norms, out=np.zeros_like(dots), where=norms > 0)
