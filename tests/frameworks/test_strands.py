import asyncio
import json

import pytest
from strands import Agent
from strands.memory import MemoryManager
from strands.models import Model

from dynamem import InvalidRequest, MemoryClient, OutcomeUnknown, label
from dynamem.adapters.strands import StrandsMemory

ANN, BOB = ["users", label("ann@example.com")], ["users", label("bob@example.com")]
FACT, QUESTION = "I am allergic to peanuts.", "Which food am I allergic to?"


class Scripted(Model):
    """Makes the tool calls that it is given, then answers "Noted."."""

    def __init__(self, *tool_calls):
        self.tool_calls = list(tool_calls)
        self.prompts = []

    async def stream(self, messages, *args, **kwargs):
        self.prompts.append(json.dumps(messages))
        yield {"messageStart": {"role": "assistant"}}
        if is_call := bool(self.tool_calls):
            name, arguments = self.tool_calls.pop(0)
            yield {"contentBlockStart": {"start": {"toolUse": {"name": name, "toolUseId": "t1"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
        else:
            yield {"contentBlockDelta": {"delta": {"text": "Noted."}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if is_call else "end_turn"}}

    def get_config(self):
        return {}

    update_config = structured_output = None


def agent_with(memory, *tool_calls, **options):
    manager = MemoryManager([memory], **options)
    return Agent(model=Scripted(*tool_calls), memory_manager=manager, callback_handler=None)


def prompt_for(text, memory, *tool_calls, **options):
    agent = agent_with(memory, *tool_calls, **options)
    agent(text)
    return agent.model.prompts[-1]


def test_an_agent_recalls_in_the_next_session_and_another_users_does_not(client):
    prompt_for(FACT, StrandsMemory(client, ANN))

    assert f"[2027-01-15 08:00, user] {FACT}" in prompt_for(QUESTION, StrandsMemory(client, ANN))
    assert "peanuts" not in prompt_for(QUESTION, StrandsMemory(client, BOB))
    assert asyncio.run(StrandsMemory(client, ["users"]).search(QUESTION)) == []


def test_injected_memories_are_not_stored_again(client, said):
    prompt_for(FACT, StrandsMemory(client, ANN))
    prompt_for(QUESTION, StrandsMemory(client, ANN), ("search_memory", {"query": "allergic"}))

    assert [text for _, text in said(ANN)] == [FACT, "Noted.", QUESTION, "Noted."]


def test_an_async_agent_saves_after_its_first_turn(client, said):
    async def converse():
        await agent_with(StrandsMemory(client, ANN)).invoke_async(FACT)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(converse())

    assert said(ANN) == [("user", FACT), ("assistant", "Noted.")]


def test_the_model_can_add_and_search_with_its_tools(client, said):
    add = ("add_memory", {"entries": ["Ann drinks green tea"] * 2})
    search = ("search_memory", {"query": "tea", "max_search_results": 5000})
    prompt_for("Hello", StrandsMemory(client, ANN), add, add_tool_config=True)

    assert "green tea" in prompt_for("Hello", StrandsMemory(client, ANN), search, injection=False)
    assert said(ANN).count((None, "Ann drinks green tea")) == 1


def test_a_batch_that_is_retried_after_a_lost_reply_is_stored_once(rig, said):
    losses = [OutcomeUnknown("the reply was lost")] * 2

    def transport(operation, fields):
        reply = rig(operation, fields)
        if operation == "add_messages" and losses:
            raise losses.pop()
        return reply

    agent = agent_with(StrandsMemory(MemoryClient(transport), ANN))
    agent("ok")
    agent("ok")

    assert not losses
    assert said(ANN) == [("user", "ok"), ("assistant", "Noted.")] * 2


def test_agents_that_share_a_store_do_not_replace_each_others_messages(client, said):
    memory, texts = StrandsMemory(client, ANN), ["I am in Oslo", "I am in Rome", "I am in Oslo"]
    for text in texts:
        prompt_for(text, memory)

    assert [text for role, text in said(ANN) if role == "user"] == texts


def test_saving_a_history_twice_stores_each_message_once(client, said):
    agent = Agent(model=Scripted(), callback_handler=None)
    agent("ok")
    agent("ok")
    for _ in range(2):
        asyncio.run(StrandsMemory(client, ANN).add_messages(agent.messages))

    assert said(ANN) == [("user", "ok"), ("assistant", "Noted.")] * 2


def test_a_message_too_long_to_store_does_not_hold_up_later_ones(client, said):
    agent = agent_with(StrandsMemory(client, ANN), injection=False)
    agent("é " * 200_000)
    agent(FACT)

    assert said(ANN)[2] == ("user", FACT)


def test_a_blank_query_finds_nothing(client):
    assert asyncio.run(StrandsMemory(client, ANN).search(" ")) == []


@pytest.mark.parametrize("namespace", ["ann", [], ["users", "ann@example.com"]])
def test_a_bad_namespace_is_refused_at_once(client, namespace):
    with pytest.raises(InvalidRequest, match="namespace"):
        StrandsMemory(client, namespace)
