"""JSON text from users, read without changing any number."""

import json
from decimal import Decimal
from typing import NoReturn

from dynamem.rules.errors import InvalidRequest, MalformedJson
from dynamem.rules.values import MAX_LEVELS, Json


def read_json(text: str | bytes) -> Json:
    """A number that a float might bend is a `Decimal`, which validation keeps or refuses."""
    try:
        return json.loads(text, parse_constant=_refuse, parse_int=_integer, parse_float=_fraction)
    except RecursionError:
        raise InvalidRequest(f"is nested deeper than {MAX_LEVELS} levels") from None
    except json.JSONDecodeError as error:
        raise MalformedJson(f"is not JSON: {error.msg} at character {error.pos + 1}") from None
    except ValueError:
        raise MalformedJson("is not JSON in UTF-8, or has NaN or Infinity") from None


def _refuse(_: str) -> NoReturn:
    raise ValueError


def _integer(digits: str) -> int:
    # Python refuses thousands of digits. Cut, it is still too long, and is refused by its path.
    return int(digits[:100])


def _fraction(digits: str) -> float | Decimal:
    number = float(digits)
    if repr(number) == digits and abs(number) < 2**53:
        return number
    try:
        return Decimal(digits)
    except ArithmeticError:  # The exponent has some twenty digits.
        return Decimal("Infinity")
