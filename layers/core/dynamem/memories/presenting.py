"""Memories as the items of a response."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from dynamem.memories.refresh import Refresher
from dynamem.rules.embedding import EmbeddingSpec
from dynamem.rules.errors import TooLarge
from dynamem.rules.memory import Memory
from dynamem.rules.responses import Item, as_item


@dataclass(frozen=True)
class Presenter:
    spec: EmbeddingSpec
    refresher: Refresher
    max_bytes: int | None

    def items(self, memories: Iterable[Memory], refresh_ttl: bool | None) -> list[Item]:
        """Refuse a response as soon as it is too large. Refresh only one that can be sent."""
        items, shown, size = [], [], 0
        for memory in memories:
            item = as_item(memory, self.spec.state(memory))
            if self.max_bytes:
                # Lambda's limit applies after the body has been put in a JSON string of its own.
                body = json.dumps(item, ensure_ascii=False, separators=(",", ":"))
                size += len(json.dumps(body, ensure_ascii=False).encode())
                if size > self.max_bytes:
                    raise TooLarge("limit: the response would be larger than 6 MB; ask for fewer")
            items.append(item)
            shown.append(memory.without_value())
        self.refresher.recalled(shown, refresh_ttl)
        return items
