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
        pages = self.memories.pages(namespace, prefix=FACT_PREFIX)
        memories = {memory.address.key: memory for page in pages for memory in page}
        facts = {key: fact for key, memory in memories.items() if (fact := read_fact(memory))}
        return Stored(namespace, memories, facts)

    def nearest(self, stored: Stored, keys: Sequence[str], messages: Sequence[Memory]) -> list[str]:
        """Return the keys of the facts that are closest to any of the messages."""
        keys = sorted(keys, key=lambda key: stored.memories[key].updated, reverse=True)
        if len(keys) <= SHOWN:
            return keys
        addresses = [Address(stored.namespace, key) for key in keys]
        found = self.memories.read([*addresses, *(m.address for m in messages)], with_vectors=True)
        units = {
            address: np.divide(memory.vector, np.linalg.norm(memory.vector) or 1)
            for address, memory in found.items()
            if memory.vector
        }
        said = np.array([units[m.address] for m in messages if m.address in units])
        if not len(said):  # Their vectors are late, so the newest facts must do.
            return keys[:SHOWN]
        # A fact without a vector is brand new, and so likely to be what is being talked about.
        closeness = {a.key: (said @ units[a]).max() if a in units else 1 for a in addresses}
        return sorted(keys, key=closeness.__getitem__, reverse=True)[:SHOWN]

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
