"""Calls to Bedrock, answered by a small real embedding model or passed on."""

import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import NDArray

from dynamem.rules.errors import Unavailable

MODEL = "Xenova/all-MiniLM-L6-v2"
_DIMENSIONS = 384


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


Invoke = Callable[[str, bytes], Reply]


class LocalModel:
    """MiniLM, in Titan V2's wire format."""

    def __init__(self) -> None:
        os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        TextEmbedding.add_custom_model(
            MODEL,
            PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=MODEL),
            dim=_DIMENSIONS,
            model_file="onnx/model_quantized.onnx",
        )
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dynamem"
        try:
            self._model = TextEmbedding(MODEL, cache_dir=str(folder), threads=1)
        except Exception as error:
            raise Unavailable(f"could not load {MODEL} from Hugging Face: {error}") from error

    def embed(self, text: str, dimensions: int) -> list[float]:
        [vector] = self._model.embed([text])
        mapped = _projection(dimensions) @ vector
        return list((mapped / np.linalg.norm(mapped)).tolist())

    def __call__(self, model_id: str, body: bytes) -> Reply:
        request = json.loads(body)
        if not request.get("inputText"):
            return refusal("the local model takes Titan V2's requests")(model_id, body)
        vector = self.embed(request["inputText"], request.get("dimensions", 1024))
        headers = {"content-type": "application/json"}
        return Reply(200, headers, json.dumps({"embedding": vector}).encode())


def forward_to(url: str, action: Literal["invoke", "converse"]) -> Invoke:
    seconds = 30 if action == "invoke" else 600
    http = httpx.Client(base_url=url, timeout=seconds, trust_env=False)

    def invoke(model_id: str, body: bytes) -> Reply:
        try:
            reply = http.post(
                f"/model/{quote(model_id, safe='')}/{action}",
                content=body,
                headers={"content-type": "application/json"},
            )
        except httpx.RequestError as error:
            return error_reply(503, "ServiceUnavailableException", type(error).__name__)
        passed = ("content-type", "x-amzn-errortype")
        headers = {name: reply.headers[name] for name in passed if name in reply.headers}
        return Reply(reply.status_code, headers, reply.content)

    return invoke


def refusal(message: str) -> Invoke:
    return lambda model_id, body: error_reply(400, "ValidationException", message)


@cache
def _projection(dimensions: int) -> NDArray[np.float64]:
    """Return a fixed orthonormal map. From 384 dimensions up, it keeps every cosine."""
    shape = max(dimensions, _DIMENSIONS), min(dimensions, _DIMENSIONS)
    # RandomState's numbers never change between versions, so saved vectors stay comparable.
    basis, signs = np.linalg.qr(np.random.RandomState(0).standard_normal(shape))
    basis = basis * np.sign(np.diag(signs))
    return np.asarray(basis if dimensions >= _DIMENSIONS else basis.T)


def error_reply(status: int, code: str, message: str) -> Reply:
    return Reply(status, {"x-amzn-errortype": code}, json.dumps({"message": message}).encode())
