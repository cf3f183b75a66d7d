"""A namespace's stored facts: reading them, finding the nearest, and changing them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynamem.clock import Clock
from dynamem.facts.fact import Fact, as_memory, read_fact
from dynamem.facts.revise import Facts
from dynamem.rules.conversation import FACT_PREFIX
from dynamem.rules.memory import Memory
from dynamem.rules.namespaces import Address, Namespace
from dynamem.rules.scores import Vector
from dynamem.storage.memories import Memories

SHOWN = 30


class Stored(NamedTuple):
    namespace: Namespace
    memories: dict[str, Memory]  # Every row with a fact's kind of key, expired or not.
    facts: Facts


@dataclass(frozen=True)
class Shelf:
    memories: Memories
    clock: Clock

    def read(self, namespace: Namespace) -> Stored:
        """Read the table itself, since a retraction must miss nothing."""
        memories = {m.address.key: m for m in self.memories.with_key_prefix(namespace, FACT_PREFIX)}
        facts = {key: fact for key, memory in memories.items() if (fact := read_fact(memory))}
        return Stored(namespace, memories, facts)

    def nearest(self, stored: Stored, keys: Sequence[str], messages: Sequence[Memory]) -> list[str]:
        """Return the keys of the facts that are closest to any of the messages."""
        keys = sorted(keys, key=lambda key: stored.memories[key].updated, reverse=True)
        if len(keys) <= SHOWN:
            return keys
        said = np.array([_unit(message.vector) for message in messages if message.vector])
        if not len(said):  # Their vectors are late, so the newest facts must do.
            return keys[:SHOWN]

        def closeness(key: str) -> float:
            # A fact without a vector is brand new, and so likely to be what is being talked about.
            vector = stored.memories[key].vector
            return float((said @ _unit(vector)).max()) if vector else 1

        return sorted(keys, key=closeness, reverse=True)[:SHOWN]

    def actions(self, stored: Stored, changes: Mapping[str, Fact | None]) -> list[dict[str, Any]]:
        """Return a transaction's actions. Each fails if its row has changed since it was read."""
        now, actions = self.clock.now(), []
        for key, fact in changes.items():
            old = stored.memories.get(key)
            if fact:
                kept = old if old and key in stored.facts else None
                memory = as_memory(Address(stored.namespace, key), fact, kept)
                actions.append(self.memories.replace_action(old, memory.rewritten(now), now))
            elif old:
                actions.append(self.memories.delete_action(old))
        return actions


def _unit(vector: Vector) -> Any:
    return np.divide(vector, np.linalg.norm(vector) or 1)
