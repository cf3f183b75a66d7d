"""What users hand to a client, in a form that survives `pickle` and `fork`."""

import os
from functools import partial
from typing import Any

# Credentials that another process can find again. Any others travel in the pickle, since a copy
# that fell back on the machine's own would act as someone else.
_FOUND_AGAIN = (
    "assume-role",
    "assume-role-with-web-identity",
    "config-file",
    "container-role",
    "custom-process",
    "env",
    "iam-role",
    "login",
    "shared-credentials-file",
    "sso",
)


class PortableSession:
    """A boto3 session, or the default one."""

    def __init__(self, session: Any = None, **settings: Any) -> None:
        self._session = session
        self._settings = settings

    def get(self) -> Any:
        import boto3  # Slow, and callers with a token never need it.

        self._session = self._session or boto3.Session(**self._settings)
        return self._session

    def __reduce__(self) -> tuple[Any, ...]:
        if (session := self._session) is None:
            return partial(PortableSession, **self._settings), ()
        settings, credentials = {"region_name": session.region_name}, session.get_credentials()
        if credentials and credentials.method not in _FOUND_AGAIN:
            keys = credentials.get_frozen_credentials()
            settings |= {
                "aws_access_key_id": keys.access_key,
                "aws_secret_access_key": keys.secret_key,
                "aws_session_token": keys.token,
            }
        elif (
            credentials
            and credentials.method != "env"
            and session.profile_name in session.available_profiles
        ):
            settings["profile_name"] = session.profile_name
        return partial(PortableSession, **settings), ()


class PortableModel:
    """An embedding model. `BedrockEmbeddings` holds a boto3 client, which can do neither."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._pid = os.getpid()

    def get(self) -> Any:
        if self._pid != os.getpid() and (client := self._boto3_client):
            client.close()  # Drops the parent's connections. The client then opens its own.
            self._pid = os.getpid()
        return self._model

    def __reduce__(self) -> tuple[Any, ...]:
        if not (client := self._boto3_client):
            return PortableModel, (self._model,)
        given = self._model.model_fields_set - {"client"}
        settings = {name: getattr(self._model, name) for name in given}
        settings |= {
            "region_name": client.meta.region_name,
            "endpoint_url": client.meta.endpoint_url,
        }
        return _rebuilt, (type(self._model), settings)

    @property
    def _boto3_client(self) -> Any:
        client = getattr(self._model, "client", None)
        return client if type(client).__module__ == "botocore.client" else None


def _rebuilt(kind: type, settings: dict[str, Any]) -> PortableModel:
    return PortableModel(kind(**settings))
