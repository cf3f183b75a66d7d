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

    stock_copy = dynamodb.copy
    _skip_through_lists_of_numbers(dynamodb)
    dynamodb.copy = SimpleNamespace(copy=stock_copy.copy, deepcopy=deepcopy)
    dynamodb._search_vectors = search
    dynamodb._VECTOR_ALLOCATION_SECONDS = dynamodb._VECTOR_BACKFILL_SECONDS = 0


def _skip_through_lists_of_numbers(dynamodb: Any) -> None:
    """MiniStack walks a row several times for each write and read, with calls for every number.

    Vectors repeat the same few thousand numbers. Anything else, and any fault, is left to it.
    """
    size_of, canonical, error_in = (
        lru_cache(2**17)(getattr(dynamodb, name))
        for name in ("_number_size_bytes", "_ddb_canonicalize_number", "_number_error")
    )
    stock_validate = dynamodb._validate_attribute_value
    stock_size, stock_error = dynamodb._attribute_value_size, dynamodb._attribute_value_error
    stock_level = dynamodb._nesting_level

    def size(value: Any) -> Any:
        numbers = _long_list_of_numbers(value)
        return 3 + len(numbers) + sum(map(size_of, numbers)) if numbers else stock_size(value)

    def level(value: Any, depth: int = 1) -> Any:
        return depth + 1 if _long_list_of_numbers(value) else stock_level(value, depth)

    def error(value: Any) -> Any:
        numbers = _long_list_of_numbers(value)
        return None if numbers and not any(map(error_in, numbers)) else stock_error(value)

    def validate(name: str, value: Any, _depth: int = 1) -> Any:
        spelled = list(map(canonical, _long_list_of_numbers(value))) if _depth == 1 else []
        if not spelled or None in spelled:
            return stock_validate(name, value, _depth)
        value["L"] = [{"N": number} for number in spelled]
        return None

    dynamodb._attribute_value_size, dynamodb._nesting_level = size, level
    dynamodb._attribute_value_error, dynamodb._validate_attribute_value = error, validate


def _long_list_of_numbers(value: Any) -> list[str]:
    """Return the digits of each, or nothing if the value is anything else."""
    elements = value.get("L") if isinstance(value, dict) and len(value) == 1 else None
    if isinstance(elements, list) and len(elements) >= 16:
        with suppress(KeyError, TypeError):
            numbers = list(map(itemgetter("N"), elements))
            if set(map(type, numbers)) == {str} and sum(map(len, elements)) == len(elements):
                return numbers
    return []


def _distances(function: str, query: Any, vectors: list[Any]) -> Any:
    matrix, query = np.array(vectors, dtype=np.float64), query.astype(np.float64)
    if function == "EUCLIDEAN":
        return np.linalg.norm(matrix - query, axis=1)
    dots = np.einsum("ij,j->i", matrix, query)
    if function == "DOT_PRODUCT":
        return dots
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(query)
    return 1 - np.divide(dots, norms, out=np.zeros_like(dots), where=norms > 0)
