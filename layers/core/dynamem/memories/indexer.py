"""What a write needs of whatever keeps memories findable. `dynamem.indexing` has the kinds."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dynamem.rules.memory import Memory
from dynamem.rules.namespaces import Address, Namespace


class Prepared(NamedTuple):
    memory: Memory
    keep_vector: bool  # Leave the stored vector, which may well still be current.
    lacks_text: bool = False  # It was meant to be embedded, and has nothing in those fields.


class Indexer(Protocol):
    def prepare(self, memories: Sequence[Memory]) -> list[Prepared]:
        """Return the memories as they are to be written."""

    def written(self, memories: Sequence[Memory]) -> None: ...

    def deleted(self, addresses: Sequence[Address]) -> None: ...

    def erased(self, namespace: Namespace) -> None: ...
