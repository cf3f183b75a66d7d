import asyncio

import pytest
from google.adk import Agent, Runner
from google.adk.events import Event, EventActions
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService, Session
from google.adk.tools import preload_memory
from google.genai.types import ModelContent, Part, UserContent

from dynamem import InvalidRequest
from dynamem.adapters.adk import AdkMemory

APP, ANN = "helpdesk", "ann@example.com"
FACT, QUESTION = "I am allergic to peanuts.", "Which food am I allergic to?"

run = asyncio.run


class Scripted(BaseLlm):
    prompt: str = ""

    async def generate_content_async(self, llm_request, stream=False):
        self.prompt = llm_request.model_dump_json(include={"contents", "config"})
        yield LlmResponse(content=ModelContent("Noted."))


@pytest.fixture
def memory(client):
    return AdkMemory(client, ["adk"])


async def prompt_for(text, memory, user, app=APP):
    async def remember(callback_context):
        await callback_context.add_session_to_memory()

    model, sessions = Scripted(model="scripted"), InMemorySessionService()
    agent = Agent(name="helper", model=model, tools=[preload_memory], after_agent_callback=remember)
    runner = Runner(app_name=app, agent=agent, session_service=sessions, memory_service=memory)
    session = await sessions.create_session(app_name=app, user_id=user)
    message = UserContent(text)
    async for _ in runner.run_async(user_id=user, session_id=session.id, new_message=message):
        pass
    return model.prompt


def session_of(*events):
    return Session(id="ticket.1", app_name=APP, user_id=ANN, events=list(events))


def from_user(text, **fields):
    return Event(author="user", content=UserContent(text), **fields)


def search(memory, query):
    return run(memory.search_memory(app_name=APP, user_id=ANN, query=query)).memories


def test_an_agent_recalls_in_the_next_session_and_another_users_does_not(memory, said):
    run(prompt_for(FACT, memory, ANN))

    assert f"user: {FACT}" in run(prompt_for(QUESTION, memory, ANN))
    assert "peanuts" not in run(prompt_for(QUESTION, memory, "bob@example.com"))
    assert "peanuts" not in run(prompt_for(QUESTION, memory, "ann@example"))
    assert "peanuts" not in run(prompt_for(QUESTION, memory, ANN, app="shop"))
    stored = [text for _, text in said(memory.namespace(APP, ANN))]
    assert stored == [FACT, "Noted.", QUESTION, "Noted."]


def test_no_users_namespace_lies_within_anothers(memory):
    ids = ["", "*", "%", "a", "a.b", "a%2Eb", "a:b", "a/b"]
    namespaces = {memory.namespace(app, user) for app in ids for user in ids}

    assert len(namespaces) == len(ids) ** 2
    assert {len(namespace) for namespace in namespaces} == {3}


def test_saving_a_session_twice_stores_each_message_once(memory, said):
    session = session_of(*(from_user(text, timestamp=1.7e9) for text in ["ok", FACT, "ok"]))
    run(memory.add_session_to_memory(session))
    session.events.append(from_user("Bye", timestamp=1.7e9))
    run(memory.add_session_to_memory(session))
    delta = {"events": session.events[-2:], "session_id": session.id}
    run(memory.add_events_to_memory(app_name=APP, user_id=ANN, **delta))

    assert [text for _, text in said(memory.namespace(APP, ANN))] == ["ok", FACT, "ok", "Bye"]


def test_thoughts_tool_traffic_and_partial_replies_are_left_out(memory):
    result = Part.from_function_response(name="load_memory", response={"text": "tea"})
    parts = [Part(text="tea, I guess", thought=True), Part(text="Green tea.")]
    events = [
        Event(author="helper"),
        Event(author="helper", content=UserContent([result])),
        Event(author="helper", content=ModelContent("tea"), partial=True),
        Event(author="helper", content=ModelContent(parts), timestamp=1.7e9),
    ]
    run(memory.add_session_to_memory(session_of(*events)))
    [found] = search(memory, "tea")

    assert (found.content.role, found.content.parts[0].text) == ("model", "Green tea.")
    assert (found.author, found.timestamp[:19]) == ("helper", "2023-11-14T22:13:20")


def test_a_rewind_takes_back_what_was_saved(memory, said):
    session = session_of(from_user("Hello", invocation_id="1"), from_user(FACT, invocation_id="2"))
    run(memory.add_session_to_memory(session))
    rewind = EventActions(rewind_before_invocation_id="2")
    session.events.append(Event(author="user", invocation_id="3", actions=rewind))
    run(memory.add_session_to_memory(session))

    assert said(memory.namespace(APP, ANN)) == [("user", "Hello")]


def test_an_event_too_long_to_store_does_not_fail_its_session(memory, said):
    run(memory.add_session_to_memory(session_of(from_user("long " * 100_000), from_user(FACT))))

    assert ("user", FACT) in said(memory.namespace(APP, ANN))


@pytest.mark.parametrize("timestamp", [None, "2026-03-01T09:30:00", "last spring"])
def test_an_added_memory_is_found_once_and_only_its_user_can_delete_it(memory, timestamp):
    entry = MemoryEntry(content=UserContent(FACT), timestamp=timestamp)
    run(memory.add_memory(app_name=APP, user_id=ANN, memories=[entry, entry]))
    [found] = search(memory, QUESTION)

    run(memory.delete_memory(app_name=APP, user_id="bob", memory_id=found.id))
    assert len(search(memory, QUESTION)) == 1
    run(memory.delete_memory(app_name=APP, user_id=ANN, memory_id=found.id))
    assert search(memory, QUESTION) == []


def test_a_blank_query_finds_nothing(memory):
    assert search(memory, " ") == []


@pytest.mark.parametrize("prefix", ["adk", ["a.b"]])
def test_a_bad_prefix_is_refused_at_once(client, prefix):
    with pytest.raises(InvalidRequest):
        AdkMemory(client, prefix)
