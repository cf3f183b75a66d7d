"""When a memory dies."""

import math

DEFAULT_SLACK_PERCENT = 5
URGENT_SECONDS = 15 * 60  # With less left, a backed-up queue could let the memory die.
MAX_TTL_MINUTES = 100 * 365 * 24 * 60


def first_expiry(ttl_minutes: float | None, now: float) -> int | None:
    return None if ttl_minutes is None else math.ceil(now + ttl_minutes * 60)


def is_expired(expires_at: int | None, now: float) -> bool:
    return expires_at is not None and expires_at <= now


def is_due(expires_at: int, ttl_minutes: float, recalled_at: float) -> bool:
    """Tell whether a recalled memory has less than its TTL left."""
    return expires_at - recalled_at < ttl_minutes * 60


def extended_expiry(ttl_minutes: float, slack_percent: float, recalled_at: float) -> int:
    """Go a little past the TTL, so that the next recalls need no write."""
    return math.ceil(recalled_at + ttl_minutes * (1 + slack_percent / 100) * 60)


def outlives(expires_at: int | None, other: int | None) -> bool:
    return other is not None and (expires_at is None or expires_at > other)
