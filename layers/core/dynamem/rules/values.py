"""What a memory's value may hold: JSON that DynamoDB gives back equal."""

import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from dynamem.rules.errors import InvalidRequest, TooLarge
from dynamem.rules.namespaces import byte_length

Json = Any
Object = dict[str, Json]

MAX_BYTES = 350 * 1024
MAX_LEVELS = 30
MAX_NAME_BYTES = 65_535
INTEGER_LIMIT = 10**38  # DynamoDB keeps 38 digits.

_JSON_TYPES = {str, int, float, bool, dict, list, type(None)}
_OUT_OF_RANGE = "a number must be finite, and 0 or of a size from 1e-130 to below 1e126"


class BadElement(InvalidRequest):
    """Something inside a value is at fault; `path` leads to it."""

    path = ""


def check_object(value: object, max_bytes: int = MAX_BYTES) -> Object:
    """Return the value as it will read back, or raise an error that names the path at fault."""
    if not isinstance(value := _as_json(value), Mapping):
        raise InvalidRequest("must be a JSON object")
    checked: Object = _Walk(max_bytes).visit(value, level=1)
    return checked


def merge_patch(target: Json, patch: Json) -> Json:
    """Apply a JSON Merge Patch (RFC 7396): objects merge, null removes, all else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, change in patch.items():
        if change is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), change)
    return merged


def path_step(step: str | int) -> str:
    """Spell one step of a path for an error. A name that reads like content is withheld."""
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if re.fullmatch(r"[\w$-]{1,40}", step) else ".<name>"


class _Walk:
    """Counts bytes as DynamoDB does, and stops as soon as there are too many."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0

    def visit(self, value: object, level: int) -> Json:
        if type(value) not in _JSON_TYPES:
            value = _as_json(value)
        if isinstance(value, str):
            self._count(_text_bytes(value))
            return value
        if value is None or isinstance(value, bool):
            self._count(1)
            return value
        if isinstance(value, int | float | Decimal):
            number = _storable(value)
            self._count((len(repr(number)) + 3) // 2)
            return number
        if not isinstance(value, Mapping | list | tuple):
            raise BadElement(f"{type(value).__name__} is not a JSON type")
        if level > MAX_LEVELS:
            raise BadElement(f"is nested deeper than {MAX_LEVELS} levels")
        self._count(3 + len(value))
        if isinstance(value, Mapping):
            return {self._name(name): self._child(name, value[name], level) for name in value}
        return [self._child(position, child, level) for position, child in enumerate(value)]

    def _name(self, name: object) -> str:
        if not isinstance(name, str) or not 0 < (size := _text_bytes(name)) <= MAX_NAME_BYTES:
            raise BadElement(f"a field name must be a string of 1 to {MAX_NAME_BYTES:,} bytes")
        self._count(size)
        return name

    def _child(self, step: str | int, value: object, level: int) -> Json:
        try:
            return self.visit(value, level + 1)
        except BadElement as error:
            error.path = path_step(step) + error.path
            raise

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._max_bytes:
            raise TooLarge(f"is larger than {self._max_bytes // 1024} KB")


def _text_bytes(text: str) -> int:
    try:
        return byte_length(text)
    except InvalidRequest as error:
        raise BadElement(error.message) from None


def _as_json(value: object) -> object:
    """Convert the Python types that LangGraph's SQL stores convert. Others pass unchanged."""
    if isinstance(value, Enum):
        return _as_json(value.value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):  # A pydantic model.
        try:
            return value.model_dump(mode="json")
        except ValueError:
            raise BadElement(f"this {type(value).__name__} has no JSON form") from None
    return value


def _storable(number: int | float | Decimal) -> int | float:
    if isinstance(number, Decimal):  # From the peer's users, and from JSON with many digits.
        number = _without_loss(number)
    if isinstance(number, int):
        if abs(number) >= INTEGER_LIMIT:
            raise BadElement("an integer may have at most 38 digits")
        return int(number)
    if number != 0 and not 1e-130 <= abs(number) < 1e126:
        raise BadElement(_OUT_OF_RANGE)
    # DynamoDB does not tell 2.0 from 2.
    return int(number) if number.is_integer() and abs(number) < INTEGER_LIMIT else float(number)


def _without_loss(number: Decimal) -> int | float:
    if not number.is_finite() or (number and not -130 <= number.adjusted() < 126):
        raise BadElement(_OUT_OF_RANGE)
    if number == number.to_integral() and (not number or number.adjusted() < 38):
        return int(number)
    # Languages print a float with as few digits as will do, or always with 17.
    nearest = float(number)
    if number not in (Decimal(repr(nearest)), Decimal(f"{nearest:.17g}")):
        raise BadElement("this number would not come back equal as a float; store it as a string")
    return nearest
