"""Searches whose answer is too large for one response."""

from collections.abc import Mapping

from dynamem.client.sending import Sender, as_fields
from dynamem.rules.conversation import message_in
from dynamem.rules.errors import TooLarge
from dynamem.rules.requests import Search
from dynamem.rules.responses import SearchResult
from dynamem.rules.values import Json, Object


def cursor_after(last: Mapping[str, Json], order: str | None) -> Object:
    """Return `after` for an item or a cursor. In time order it holds even if the item is gone."""
    cursor = {"namespace": last["namespace"], "key": last["key"]}
    if order in ("newest", "oldest") and "created_at" in last:
        message = message_in(last.get("value", {}))
        cursor |= {
            "created_at": last["created_at"],
            "seq": message.seq if message else last.get("seq", 0),
        }
    return cursor


def search_in_pages(sender: Sender, request: Search) -> SearchResult:
    total: SearchResult = {"items": [], "complete": True}
    fields, size = as_fields(request), request.limit
    while True:
        size = min(size, request.limit - len(total["items"]))
        try:
            page: SearchResult = sender.send("search", {**fields, "limit": size})
        except TooLarge:
            if size <= 1:
                raise
            size = max(size // 4, 1)
            continue
        items = total["items"] + page["items"]
        total = {**page, "items": items, "complete": total["complete"] and page["complete"]}
        if len(page["items"]) < size or len(items) >= request.limit:
            return total
        if request.is_ranked:
            fields["offset"] = request.offset + len(items)
        else:
            fields |= {"offset": 0, "after": cursor_after(items[-1], request.order)}
