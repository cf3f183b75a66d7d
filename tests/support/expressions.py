"""As much of DynamoDB's expression language as dynamem and the peer use."""

import operator
import re
from decimal import Decimal
from functools import cache

_OPERATORS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def holds(expression, row, request):
    names = request.get("ExpressionAttributeNames", {})
    values = request.get("ExpressionAttributeValues", {})
    return _compile(expression)(lambda name: row.get(names.get(name, name)), values)


def updated(row, request):
    names = request.get("ExpressionAttributeNames", {})
    values = request.get("ExpressionAttributeValues", {})
    old, row = row, dict(row)
    for verb, clause in re.findall(
        r"(SET|REMOVE|ADD) (.*?)(?= SET | REMOVE | ADD |$)", request["UpdateExpression"]
    ):
        if verb == "SET":
            for name, other, value in re.findall(
                r"(#?\w+) = (?:if_not_exists\((#?\w+), )?(:\w+)", clause
            ):
                row[names.get(name, name)] = old.get(names.get(other, other), values[value])
        elif verb == "ADD":
            name, value = clause.split()
            total = int(row.get(names[name], {"N": 0})["N"]) + int(values[value]["N"])
            row[names[name]] = {"N": str(total)}
        else:
            for name in clause.split(", "):
                row.pop(names.get(name, name), None)
    return row


def projected_names(request):
    if "ProjectionExpression" not in request:
        return None
    names = request.get("ExpressionAttributeNames", {})
    return [names.get(name, name) for name in request["ProjectionExpression"].split(", ")]


def _compare(left, sign, right):
    if left is None or left.keys() != right.keys():
        return False
    [(kind, a)], [b] = left.items(), right.values()
    return _OPERATORS[sign](*((Decimal(a), Decimal(b)) if kind == "N" else (a, b)))


@cache
def _compile(expression):
    code = re.sub(r"(#?\w+) BETWEEN (:\w+) AND (:\w+)", r"(\1 >= \2 AND \1 <= \3)", expression)
    code = re.sub(r"(#?\w+) (<=|>=|=|<|>) (:\w+)", r"compare(get('\1'), '\2', values['\3'])", code)
    code = re.sub(r"attribute_type\((#?\w+), (:\w+)\)", r"is_a(get('\1'), values['\2'])", code)
    code = re.sub(r"begins_with\((#?\w+), (:\w+)\)", r"starts(get('\1'), values['\2'])", code)
    code = re.sub(r"attribute_exists\((#?\w+)\)", r"(get('\1') is not None)", code)
    code = re.sub(r"attribute_not_exists\((#?\w+)\)", r"(get('\1') is None)", code)
    code = re.sub(r"\b(AND|OR|NOT)\b", lambda word: word[0].lower(), code)
    functions = {
        "compare": _compare,
        "is_a": lambda found, kind: kind["S"] in (found or ()),
        "starts": lambda found, prefix: (found or {}).get("S", "").startswith(prefix["S"]),
    }
    return eval(f"lambda get, values: {code}", functions)
