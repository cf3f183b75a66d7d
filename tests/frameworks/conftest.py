import asyncio
import os

import pytest

from dynamem import MemoryClient

# Set before any framework is imported. The examples' processes inherit them.
for name in [name for name in os.environ if name.startswith(("OTEL_", "OPENAI_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    OTEL_SDK_DISABLED="true",  # Strands and ADK report through OpenTelemetry.
    OPENAI_AGENTS_DISABLE_TRACING="true",
    OPENAI_API_KEY="test",
    OPENAI_BASE_URL="http://127.0.0.1:9",
    GOOGLE_API_KEY="test",
    GOOGLE_GEMINI_BASE_URL="http://127.0.0.1:9",
)


@pytest.fixture
def client(rig):
    """A client of the rig that fails the test if a request is made on an event loop's thread."""
    blocking = []

    def transport(operation, fields):
        # Noted rather than raised, since the frameworks swallow a memory's errors.
        if asyncio._get_running_loop():
            blocking.append(operation)
        return rig(operation, fields)

    yield MemoryClient(transport, retries=0)
    assert blocking == []


@pytest.fixture
def said(rig):
    """Return the role and text of each message in a namespace, oldest first."""

    def read(namespace):
        items = rig.client.items(namespace, scope="exact", order="oldest")
        return [(item["value"].get("role"), item["value"]["text"]) for item in items]

    return read
