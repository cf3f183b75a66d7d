"""Between Bedrock's Converse and OpenAI's chat completions, with MiniStack's translators."""

from typing import Any

_TRANSLATED_BLOCKS = {"text", "toolUse", "toolResult", "cachePoint"}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "content_filtered"}
_SETTINGS = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop",
}


def to_chat_request(request: dict[str, Any], model: str) -> dict[str, Any]:
    from ministack.services import bedrock_runtime

    kinds = {kind for turn in request["messages"] for block in turn["content"] for kind in block}
    if lost := kinds - _TRANSLATED_BLOCKS:
        raise ValueError(f"only text and tools can be sent, not {', '.join(sorted(lost))}")
    settings = request.get("inferenceConfig", {})
    chat = {
        "model": model,
        "messages": bedrock_runtime._openai_messages(request["messages"], request.get("system")),
        **{theirs: settings[ours] for ours, theirs in _SETTINGS.items() if ours in settings},
    }
    tools, choice = bedrock_runtime._openai_tools(request.get("toolConfig"))
    if isinstance(choice, dict):
        # Not every server can force a tool by name. Requiring the only tool on offer is the same.
        tools = [tool for tool in tools if tool["function"]["name"] == choice["function"]["name"]]
        if not tools:
            raise ValueError("toolChoice names a tool that is not in toolConfig")
        choice = "required"
    return chat | {name: v for name, v in {"tools": tools, "tool_choice": choice}.items() if v}


def to_converse_reply(completion: dict[str, Any], milliseconds: int) -> dict[str, Any]:
    from ministack.services import bedrock_runtime

    choice, usage = completion["choices"][0], completion.get("usage") or {}
    blocks, reason = bedrock_runtime._converse_blocks_from_message(choice["message"])
    usable = [b for b in blocks if "text" in b or isinstance(b["toolUse"]["input"], dict)]
    if usable != blocks:
        reason = "malformed_tool_use"
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    return {
        "output": {"message": {"role": "assistant", "content": usable}},
        # The token limit comes first, since it is also why arguments break off halfway.
        "stopReason": _STOP_REASONS.get(choice.get("finish_reason"), reason),
        "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
        "metrics": {"latencyMs": milliseconds},
    }
