"""Counting a text once, however often its speaker has said it."""

import re
import unicodedata
from collections.abc import Sequence

from dynamem.search.score import Candidate, Scored

_PUNCTUATION = (
    r"""\s.,;:!?'"`()\[\]{}*_~/\\\-"""
    "\u00a1\u00ab\u00bb\u00bf\u060c\u061b\u061f\u0964\u0965\u2010-\u2027\u3001\u3002\u3008-\u3011"
)
# Punctuation between digits (3.5, 1/2, 10:30) or before a number (-5, .5) is part of its meaning.
# Symbols such as + # $ % < and emoji always are, and so is the ! of !=.
_KEPT_OR_DROPPED = re.compile(
    rf"((?<=\d)[.,:/*\-\u2013 ](?=\d)|(?<!\w)[-.](?=\.?\d)|!(?==))|[{_PUNCTUATION}]"
)
# What is certain to survive in `plain`, as a table for bytes.translate.
_NOT_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum())


def plain(text: str) -> str:
    """Return the form in which texts that differ only in case, spacing or punctuation are equal."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().translate(_NARROW).split())
    return _KEPT_OR_DROPPED.sub(_kept, text) or text


def distinct(ranked: Sequence[Scored], count: int) -> list[Scored]:
    """Return the first `count`, with a speaker's repeats as the newest, at their best score."""
    groups: dict[object, Scored] = {}
    looked_at = 0
    for candidate, score in ranked:
        if len(groups) >= count:
            break
        looked_at += 1
        _join(groups, candidate, score)
    # A newer repeat may rank anywhere. `plain` is too slow to run on every text, so most are
    # dismissed by how they start.
    starts = {_start(best.candidate.text) for best in groups.values()}
    for candidate, score in ranked[looked_at:]:
        if _start(candidate.text) in starts and _identity(candidate) in groups:
            _join(groups, candidate, score)
    return list(groups.values())


def _join(groups: dict[object, Scored], candidate: Candidate, score: float) -> None:
    identity = _identity(candidate)
    kept = groups.setdefault(identity, Scored(candidate, score))
    if _age(candidate) > _age(kept.candidate):
        groups[identity] = Scored(candidate, kept.score)


def _identity(candidate: Candidate) -> object:
    if not candidate.text:
        return candidate.address
    is_fact = candidate.sources is not None
    return (
        candidate.address.namespace,
        candidate.role,
        candidate.name,
        is_fact,
        plain(candidate.text),
    )


def _age(candidate: Candidate) -> tuple[str, int]:
    return candidate.created_at, candidate.seq or 0


def _start(text: str) -> bytes:
    """Return the first letters and digits of `plain(text)`, cheaply."""
    for part in (text[:32], text[:400], text):
        if not part.isascii():
            part = unicodedata.normalize("NFC", part).casefold().translate(_NARROW)
            part = _KEPT_OR_DROPPED.sub("", part)
        letters = part.encode(errors="replace").translate(None, _NOT_LETTERS)
        if len(letters) > 16:
            break
    return letters[:12].lower()


def _kept(found: re.Match[str]) -> str:
    return found[1] or ""


# Chinese and Japanese have wide forms of ASCII's characters.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
