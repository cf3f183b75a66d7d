"""Messages and facts. Both are ordinary memories, told from others by the shape of their value."""

import json
from typing import NamedTuple

from dynamem.rules.embedding import digest
from dynamem.rules.fields import Paths
from dynamem.rules.memory import Memory
from dynamem.rules.namespaces import Address
from dynamem.rules.values import Object

MESSAGE_PREFIX = "message-"
FACT_PREFIX = "fact-"
TEXT_ONLY: Paths = ("text",)

_MESSAGE_FIELDS = ("text", "role", "name", "session", "seq")
_FACT_FIELDS = ("kind", "text", "sources")


class Message(NamedTuple):
    text: str
    role: str
    name: str | None
    session: str | None
    seq: int


class TimeOrder(NamedTuple):
    """Sorts by time. Messages of one moment keep the order in which they were added."""

    created: str
    seq: int
    address: Address


def message_key(session: str | None, message_id: str) -> str:
    return MESSAGE_PREFIX + digest(json.dumps([session, message_id]))


def as_message(memory: Memory) -> Message | None:
    return message_in(memory.fields(_MESSAGE_FIELDS))


def message_in(value: Object) -> Message | None:
    text, role, name, session, seq = map(value.get, _MESSAGE_FIELDS)
    if type(seq) is not int or type(role) is not str or type(text) is not str:
        return None
    return Message(
        text,
        role,
        name if type(name) is str else None,
        session if type(session) is str else None,
        seq,
    )


def fact_sources(memory: Memory) -> tuple[str, ...] | None:
    """Return the keys of the messages that a fact quotes; None if the memory is no fact."""
    kind, text, sources = map(memory.fields(_FACT_FIELDS).get, _FACT_FIELDS)
    if kind != "fact" or not isinstance(text, str) or not isinstance(sources, list):
        return None
    return tuple(key for key in sources if isinstance(key, str))


def time_order(memory: Memory) -> TimeOrder:
    message = as_message(memory)
    return TimeOrder(memory.created, message.seq if message else 0, memory.address)
