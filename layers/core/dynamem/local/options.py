"""What `dynamem local` was asked for, and whether it makes sense."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dynamem.local import deploy
from dynamem.models.limits import TITAN, base_model
from dynamem.rules.errors import InvalidRequest

# Only a name for the stack to call. Whatever it is, --chat-model is the model that answers.
_FACTS_MODEL = "us.amazon.nova-lite-v1:0"


class Options(NamedTuple):
    port: int
    data: Path | None
    parameters: Mapping[str, str]
    bedrock_url: str | None
    chat_url: str | None
    chat_model: str | None


def stack_parameters(options: Options) -> dict[str, str]:
    """Return the parameters to deploy with, or refuse options that cannot work together."""
    parameters = dict(options.parameters)
    if bool(options.chat_url) != bool(options.chat_model):
        raise InvalidRequest("--chat-url and --chat-model go together")
    if options.chat_url and not options.chat_url.startswith(("http://", "https://")):
        raise InvalidRequest("--chat-url must start with http:// or https://")
    if parameters.get("FactsModelId") and not (options.chat_url or options.bedrock_url):
        raise InvalidRequest("FactsModelId needs --chat-url and --chat-model, or --bedrock-url")
    if options.chat_url:
        parameters.setdefault("FactsModelId", _FACTS_MODEL)
    deploy.check_parameters(parameters)
    if base_model(parameters.get("EmbeddingModelId", TITAN)) != TITAN and not options.bedrock_url:
        raise InvalidRequest(
            "the local model stands in for Titan V2 only; others need --bedrock-url"
        )
    return parameters
