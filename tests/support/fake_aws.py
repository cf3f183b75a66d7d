"""A boto3 session whose clients talk to in-memory stand-ins, on a clock that tests move."""

import io
import json
import re
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import msgspec
from botocore.exceptions import ClientError

from dynamem.clock import Clock
from tests.support.fake_chat import FakeChat
from tests.support.fake_dynamodb import AwsError, FakeDynamoDB
from tests.support.fake_model import FakeModel


@dataclass(eq=False)
class Message:
    queue: str
    body: str
    due: float


def over_the_wire(data):
    return msgspec.json.decode(msgspec.json.encode(data))


class FakeAws:
    region_name = "us-east-1"

    def __init__(self, now=None):
        self.time = 1_800_000_000.25
        self.clock = Clock(now or (lambda: self.time), self.advance)
        self.dynamodb = FakeDynamoDB(self.clock.now)
        self.model = FakeModel()
        self.chat = FakeChat()
        self.messages = []
        self.calls = []
        self.before_call = lambda operation, params: None
        self.lock = threading.RLock()

    def advance(self, seconds):
        with self.lock:
            self.time += seconds

    def client(self, service, **_):
        return _Client(self)

    def call(self, operation, params):
        self.before_call(operation, params)
        return self.perform(operation, params)

    def perform(self, operation, params):
        with self.lock:
            self.calls.append(
                (
                    operation,
                    params.get("TableName") or next(iter(params.get("RequestItems", [None]))),
                )
            )
            if operation == "invoke_model":
                reply = self.model.invoke(params["modelId"], json.loads(params["body"]))
                return {"body": io.BytesIO(json.dumps(reply).encode())}
            if operation == "converse":
                return self.chat.converse(params)
            if operation == "send_message":
                assert len(params["MessageBody"].encode()) <= 1024 * 1024
                assert 0 <= params["DelaySeconds"] <= 900
                due = self.clock.now() + params["DelaySeconds"]
                self.messages.append(Message(params["QueueUrl"], params["MessageBody"], due))
                return {}
            if operation == "get_queue_attributes":
                count = sum(message.queue == params["QueueUrl"] for message in self.messages)
                return {"Attributes": {"ApproximateNumberOfMessages": str(count)}}
            return getattr(self.dynamodb, operation)(params)


class _Client:
    meta = SimpleNamespace(
        region_name="us-east-1",
        events=SimpleNamespace(register=lambda *_: None, register_first=lambda *_: None),
    )

    def __init__(self, aws):
        self._aws = aws

    def __getattr__(self, operation):
        def call(**params):
            params = over_the_wire(params)
            try:
                return self._aws.call(operation, params)
            except AwsError as error:  # AWS's messages can quote the input.
                quoted = re.sub(r"(?i)index|size|vector|dimension", "", repr(params)[:2000])
                reply = {
                    "Error": {"Code": error.code, "Message": f"{error.message}: {quoted}"},
                    "ResponseMetadata": {"HTTPStatusCode": error.status, "RequestId": "R1"},
                }
                raise ClientError(reply, operation) from None

        return call
