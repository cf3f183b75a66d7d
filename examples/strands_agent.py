"""A Strands agent that recalls in one conversation what it learned in another.

DYNAMEM_URL=http://127.0.0.1:4566 python examples/strands_agent.py
"""

import os

from strands import Agent
from strands.memory import MemoryManager
from strands.models import Model

from dynamem import MemoryClient, label
from dynamem.adapters.strands import StrandsMemory


class Echo(Model):
    """Stands in for a chat model, and prints what it is sent."""

    async def stream(self, messages, *args, **kwargs):
        print(*(block["text"] for block in messages[-1]["content"]))
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockDelta": {"delta": {"text": "Noted."}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}

    def get_config(self):
        return {}

    def update_config(self, **config):
        raise NotImplementedError

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError


model = Echo()  # A real model goes here, such as strands.models.BedrockModel().
client = MemoryClient(os.environ["DYNAMEM_URL"])

for said in ["I am allergic to peanuts.", "Which food am I allergic to?"]:
    print("--- a new conversation")
    memory = StrandsMemory(client, ["strands", label("ann@example.com")])
    agent = Agent(model=model, memory_manager=MemoryManager([memory]), callback_handler=None)
    agent(said)
