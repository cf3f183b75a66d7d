"""Bedrock's Converse, answered by an OpenAI-compatible server such as Ollama or llama.cpp."""

import json

import httpx

from dynamem.local.emulator.converse import to_chat_request, to_converse_reply
from dynamem.local.model import Invoke, Reply, error_reply
from dynamem.local.slow_calls import shared_with_retries

_TIMEOUT = httpx.Timeout(600, connect=5)  # A model on a CPU can take minutes.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


def chat_with(url: str, model: str) -> Invoke:
    endpoint = url.rstrip("/").removesuffix("/v1") + "/v1/chat/completions"
    http = httpx.Client(timeout=_TIMEOUT, trust_env=False)

    def converse(model_id: str, body: bytes) -> Reply:
        try:
            request = to_chat_request(json.loads(body), model)
        except _WRONG_SHAPE as error:
            return error_reply(400, "ValidationException", f"cannot use --chat-url: {error!r}")
        try:
            reply = http.post(endpoint, json=request)
        except httpx.RequestError as error:
            return _unavailable(f"could not be reached: {type(error).__name__}")
        if reply.status_code == 429:
            return error_reply(429, "ThrottlingException", "the server at --chat-url is busy")
        if not reply.is_success:
            return _unavailable(f"answered {reply.status_code}: {reply.text[:300]}")
        try:
            answer = to_converse_reply(reply.json(), round(reply.elapsed.total_seconds() * 1000))
        except _WRONG_SHAPE:
            return _unavailable("did not answer with a chat completion")
        return Reply(200, {"content-type": "application/json"}, json.dumps(answer).encode())

    return shared_with_retries(converse)


def _unavailable(what: str) -> Reply:
    return error_reply(503, "ServiceUnavailableException", f"the server at --chat-url {what}")
