"""A stand-in for Bedrock whose vectors are bags of words, so that rankings are predictable."""

import json
import re
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np

from tests.support.fake_dynamodb import AwsError

REJECTED = "POISON"
WRONG_LENGTH = "SHORTVECTOR"


def vector_of(text, dimensions):
    vector = np.full(dimensions, 0.01)
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % dimensions] += 1
    return (vector / np.linalg.norm(vector)).tolist()


class FakeModel:
    """Speaks each supported model's format and keeps its documented limits."""

    def __init__(self):
        self.requests = []
        self.texts = []
        self.outage = None
        self.vector_of = vector_of
        self.titan_dimensions = 1024

    def invoke(self, model_id, request):
        if self.outage:
            raise AwsError(self.outage, 429 if self.outage == "ThrottlingException" else 503)
        self.requests.append(request)
        if "titan" in model_id:
            text = request["inputText"]
            self._refuse_if(
                len(text) > 50_000 or sum(1 if c > "\x7f" else 0.25 for c in text) > 8192
            )
            return {
                "embedding": self._embed(text, request.get("dimensions", self.titan_dimensions))
            }
        if "nova" in model_id:
            params = request["singleEmbeddingParams"]
            self._refuse_if(len(params["text"]["value"]) > 8192)
            vector = self._embed(params["text"]["value"], params["embeddingDimension"])
            return {"embeddings": [{"embedding": vector}]}
        texts, is_v4 = request["texts"], "v4" in model_id
        self._refuse_if(len(texts) > 96 or (not is_v4 and max(map(len, texts)) > 2048))
        self._refuse_if(request.get("truncate") != ("RIGHT" if is_v4 else "END"))
        vectors = [self._embed(text, request.get("output_dimension", 1024)) for text in texts]
        return {"embeddings": {"float": vectors} if is_v4 else vectors}

    def _embed(self, text, dimensions):
        self._refuse_if(not text or REJECTED in text)
        self.texts.append(text)
        return self.vector_of(text, dimensions - (WRONG_LENGTH in text))

    @staticmethod
    def _refuse_if(condition):
        if condition:
            raise AwsError("ValidationException")


@contextmanager
def serving(answer):
    """Serve `answer(request) -> (status, headers, JSON)` on loopback, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, reply = answer(self)
            content = b"" if status == 204 else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in {**headers, "content-length": len(content)}.items():
                self.send_header(name, value)
            with suppress(ConnectionError):  # The client timed out, or the test hung up.
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_PUT = do_DELETE = do_POST

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serving_model(model):
    def answer(request):
        try:
            return 200, {}, model.invoke(unquote(request.path), json.loads(request.body))
        except AwsError as error:  # Bedrock's messages can quote the input.
            return (
                error.status,
                {"x-amzn-errortype": error.code},
                {"message": request.body.decode()},
            )

    return serving(answer)
