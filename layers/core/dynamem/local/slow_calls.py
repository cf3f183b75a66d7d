"""Letting a model that is slower than its caller's timeout be of use all the same.

The `extract` function waits about half a minute for Bedrock, and then asks again. A model on a CPU
can take minutes. If each try started it anew, no answer would ever arrive in time.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

from cachetools import TTLCache

from dynamem.local.model import Invoke, Reply

_CALLER_WAITS_SECONDS = 30
_KEPT_SECONDS = 1800  # Longer than a call can take, and the longest pause before a retry.


def shared_with_retries(invoke: Invoke, now: Callable[[], float] = time.monotonic) -> Invoke:
    """A repeated request joins the call under way, or gets the answer that came too late."""
    calls: TTLCache[tuple[str, bytes], Future[Reply]] = TTLCache(1000, _KEPT_SECONDS, now)
    threads, lock = ThreadPoolExecutor(32), Lock()

    def call(model_id: str, body: bytes) -> Reply:
        asked_at, request = now(), (model_id, body)
        with lock:
            if (answer := calls.get(request)) is None:
                answer = calls[request] = threads.submit(invoke, model_id, body)
        is_kept = False
        try:
            reply = answer.result()
            # An answer that arrived in time is forgotten, so that nonsense can be asked again.
            is_kept = reply.status == 200 and now() - asked_at > _CALLER_WAITS_SECONDS
            return reply
        finally:
            with lock:
                if not is_kept and calls.get(request) is answer:
                    del calls[request]

    return call
