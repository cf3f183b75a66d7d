"""The API's operations: each one's name, route, request, response and function."""

from typing import Any, Literal, NamedTuple

from dynamem.rules import requests, responses

Function = Literal["items", "search"]


class Operation(NamedTuple):
    method: str
    path: str
    request: type[requests.Request]
    response: Any  # None is HTTP's 204.
    function: Function = "items"
    writes: bool = False  # If so, a client must not repeat it unless it surely had no effect.


OPERATIONS = {
    "put": Operation("PUT", "/store/items", requests.Put, None, writes=True),
    "get": Operation("GET", "/store/items", requests.Get, responses.Item | None),
    "update": Operation("PATCH", "/store/items", requests.Update, responses.Item, writes=True),
    "delete": Operation("DELETE", "/store/items", requests.Delete, None, writes=True),
    "batch": Operation("POST", "/store/batch", requests.Batch, None, writes=True),
    "import": Operation(
        "POST", "/store/import", requests.Import, responses.ImportResult, writes=True
    ),
    "erase": Operation("POST", "/store/erase", requests.Erase, responses.EraseResult, writes=True),
    "add_messages": Operation(
        "POST", "/store/messages", requests.AddMessages, responses.MessagesResult, writes=True
    ),
    "list_namespaces": Operation(
        "POST", "/store/namespaces", requests.ListNamespaces, responses.NamespacesResult
    ),
    "search": Operation(
        "POST", "/store/items/search", requests.Search, responses.SearchResult, "search"
    ),
    "recall": Operation("POST", "/store/recall", requests.Recall, responses.RecallResult, "search"),
    "count": Operation("POST", "/store/count", requests.Count, responses.CountResult, "search"),
    "status": Operation("GET", "/store/status", requests.Status, responses.StatusResult, "search"),
}
