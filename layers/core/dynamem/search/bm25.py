"""How well texts match a query's words, by BM25 with statistics from those texts alone."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from dynamem.search.words import Matches

_K1 = 1.2


def term_values(weights: Mapping[str, float], texts: Sequence[Matches]) -> dict[str, float]:
    """Return what each term that occurs is worth: more, the fewer texts hold it."""
    holders = Counter(chain.from_iterable([text.counts for text in texts]))
    return {
        term: weights.get(term, 0.0) * math.log(1 + (len(texts) - held + 0.5) / (held + 0.5))
        for term, held in holders.items()
    }


def scores(values: Mapping[str, float], texts: Sequence[Matches], b: float) -> list[float]:
    """Return each text's score. `b`, from 0 to 1, is how much a long text is marked down."""
    mean_length = sum([text.length for text in texts]) / max(len(texts), 1) or 1
    fixed, per_character = _K1 * (1 - b), _K1 * b / mean_length
    result = []
    for text in texts:
        total = 0.0
        if text.counts:
            damping = fixed + per_character * text.length
            for term, count in text.counts.items():
                total += values[term] * count / (count + damping)
        result.append(total)
    return result


def relative(numbers: list[float]) -> list[float]:
    """Return each as a share of the largest."""
    best = max(numbers, default=0.0)
    return [number / best for number in numbers] if best > 0 else numbers
