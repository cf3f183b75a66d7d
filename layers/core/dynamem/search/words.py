"""The terms of a query, and how often each occurs in a text.

Texts are not split into words. One pattern finds the words that start like a word of the query,
and only those are stemmed, so the cost is one pass over the text however long the query is.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import msgspec
from Stemmer import Stemmer

from dynamem.search.english import BASE_FORMS, STOP_WORDS
from dynamem.search.spelling import UNSPACED, fold

_WHOLE = 2_000  # A longer query is taken to be a prompt, whose question is at one of its ends.
_END = 500  # How much of each end of a prompt is kept.
_SEARCHED = 50_000  # How far from each end of a prompt identifiers are looked for.
_MAX_TERMS = 160
_MAX_IDENTIFIERS = 16

_ROOT = 5  # Words that share their first five letters are probably forms of one word.
_ROOT_WEIGHT = 0.5
_PIECE_WEIGHT = 0.5
_ASIDE_WEIGHT = 0.3  # For the words of a prompt outside its first and last sentence.

_IDEOGRAPHIC = re.compile("[\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f]")
# Arabic and Hebrew have spaces, but join articles and prepositions to the front of a word.
_JOINED = re.compile(f"[{UNSPACED}\u05d0-\u05ea\u0620-\u06d3]")
_ARABIC_ARTICLE = re.compile("^(?:[\u0648\u0628\u0641\u0643]?\u0627\u0644|\u0644\u0644)(?=..)")
_COMPOUND = re.compile(r"[a-z0-9]+(?:[-_.][a-z0-9]+)*", re.ASCII | re.IGNORECASE)
_IDENTIFIER = re.compile(r"_|[a-z]-?\d|\d{3}|\d\.\d", re.IGNORECASE)
_YEAR_OR_DATE = re.compile(r"(?:19|20)\d\d(?:s|-\d\d(?:-\d\d)?)?|\d\d?[-.]\d\d?[-.]\d{4}")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[\u3002\uff1f\uff01])|\n+")


class Matches(msgspec.Struct, frozen=True, gc=False):
    """All that ranking needs of a text: its length, and how often each query term occurs."""

    length: int
    counts: dict[str, int]


NO_MATCHES = Matches(0, {})


class Query:
    """A query, ready to be matched against texts. It is safe to share between threads."""

    def __init__(self, text: str) -> None:
        self.text = _shorten(text)
        self.folded = fold(self.text)
        self.weights: dict[str, float] = {}  # How much each term counts.
        self.exact: set[str] = set()  # The terms that an embedding model is likely to be blind to.
        self._pieces: list[str] = []  # The terms that are counted wherever they stand in a text.
        self._starts: set[str] = set()

        searched = text if len(text) < 2 * _SEARCHED else f"{text[:_SEARCHED]} {text[-_SEARCHED:]}"
        for identifier in list(dict.fromkeys(_identifiers(self.text, searched)))[:_MAX_IDENTIFIERS]:
            self.weights[identifier] = 1.0 if identifier in self.folded else _ASIDE_WEIGHT
            self.exact.add(identifier)
            self._pieces.append(identifier)
        stemmer = Stemmer("english", 0)
        for word, weight in _weighted_words(self.text, is_prompt=len(text) > _WHOLE):
            if _JOINED.search(word):
                self._add_pieces(word, weight)
            elif len(self.weights) < _MAX_TERMS and f" {word} " not in self.exact:
                self._add_word(word, weight, stemmer)
        self._pattern = _starting_with(self._starts)

    def match(self, texts: Sequence[str]) -> list[Matches]:
        terms_of = _TermsOfWords(self.weights)
        find, pieces = self._pattern.findall, self._pieces
        ascii_pieces = [piece for piece in pieces if piece.isascii()]
        matches = []
        for text in texts:
            folded = fold(text)
            counts: dict[str, int] = {}
            for word in find(folded):
                for term in terms_of[word]:
                    counts[term] = counts.get(term, 0) + 1
            for piece in ascii_pieces if folded.isascii() else pieces:
                if piece in folded:
                    counts[piece] = folded.count(piece)
            matches.append(Matches(len(text), counts))
        return matches

    def terms_of_name(self, name: str) -> set[str]:
        """Return the terms with which the query names this speaker, if it does."""
        terms_of = _TermsOfWords(self.weights)
        found: set[str] = set()
        for word in fold(name[:100]).split():
            if _JOINED.search(word):
                if word in self.folded:
                    found.update(piece for piece in self._pieces if piece in word)
            elif f" {word} " in self.folded and len(word) > 1:
                found.update(terms_of[word])
        return found

    def _add_word(self, word: str, weight: float, stemmer: Stemmer) -> None:
        base = BASE_FORMS.get(word, word)
        stem: str = stemmer.stemWord(base)
        self.weights.setdefault(stem, weight)
        # Stemming changes a word's last letter: "hoping" becomes "hope", and "tries" "tri".
        start = stem[:-1] if len(stem) > 2 and stem[-1] in "eiy" else stem
        self._starts.update((start[:_ROOT], word[:_ROOT]))
        self._starts.update(form for form, its_base in BASE_FORMS.items() if its_base == base)
        if root := _root(word):
            self.weights.setdefault(root, weight * _ROOT_WEIGHT)
            self._starts.add(root[:-1])

    def _add_pieces(self, word: str, weight: float) -> None:
        if _IDEOGRAPHIC.search(word):
            sizes = [(2, 1.0), (1, _PIECE_WEIGHT)]
        else:
            word, sizes = _ARABIC_ARTICLE.sub("", word), [(3, _PIECE_WEIGHT), (4, _PIECE_WEIGHT)]
        for size, share in sizes:
            for start in range(max(1, len(word) - size + 1)):
                piece = word[start : start + size]
                if piece not in self.weights and len(self.weights) < _MAX_TERMS:
                    self.weights[piece] = weight * share
                    self._pieces.append(piece)
                    if len(piece) > 1 or len(word) == 1:
                        self.exact.add(piece)


class _TermsOfWords(dict[str, list[str]]):
    """The query's terms that a word counts for. Not for sharing, as a stemmer is not."""

    def __init__(self, terms: dict[str, float]) -> None:
        self._terms = terms
        self._stemmer = Stemmer("english", 0)

    def __missing__(self, word: str) -> list[str]:
        forms = self._stemmer.stemWord(BASE_FORMS.get(word, word)), _root(word)
        terms = self[word] = [] if word in STOP_WORDS else [f for f in forms if f in self._terms]
        return terms


def _root(word: str) -> str:
    """Return the term that a word shares with its other forms in any language, or ""."""
    size = _ROOT if word.isascii() else _ROOT - 1
    return f"{word[:size]}*" if len(word) >= size and word.isalpha() else ""


def _shorten(text: str) -> str:
    if len(text) <= _WHOLE:
        return text
    text = text.strip() or " "
    # Some models read only a few hundred words, and any model blurs a question with a long text.
    return f"{text[:_END]}\n{text[-_END:]}" if len(text) > 2 * _END else text


def _weighted_words(text: str, is_prompt: bool) -> Iterator[tuple[str, float]]:
    """Yield the words that are worth matching, the weightiest first."""
    parts = [(text, 1.0)]
    if is_prompt and (sentences := [s for s in _SENTENCE_END.split(text) if s.strip()]):
        asked = [s for s in sentences if s.rstrip().endswith(("?", "\uff1f", "\u061f"))]
        main = asked[::-1] or [sentences[-1], sentences[0]]
        parts = [*((sentence, 1.0) for sentence in main), (text, _ASIDE_WEIGHT)]
    for part, weight in parts:
        yield from ((word, weight) for word in fold(part).split() if word not in STOP_WORDS)


def _identifiers(*texts: str) -> Iterator[str]:
    """Yield ticket numbers, error codes, versions and the like, as they stand in a folded text."""
    for text in texts:
        for word in _COMPOUND.findall(text):
            if (
                not word.isalpha()
                and _IDENTIFIER.search(word)
                and not _YEAR_OR_DATE.fullmatch(word)
            ):
                yield fold(word)


def _starting_with(starts: Iterable[str]) -> re.Pattern[str]:
    # Grouped by first letter, so that most words are dismissed after one comparison a group.
    groups = [
        f"{re.escape(first)}(?:{'|'.join(re.escape(start[1:]) for start in group)})"
        for first, group in groupby(sorted(starts), key=lambda start: start[0])
    ]
    return re.compile(f" ((?:{'|'.join(groups)})[^ ]*)" if groups else r"\A(?!)")
