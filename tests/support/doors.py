"""Each way in to the local stack: HTTP, direct invoke and the in-process store."""

import time
from datetime import datetime

import boto3
from langchain_aws import BedrockEmbeddings

from dynamem import DynamoDBStore, MemoryClient, MemoryStore
from dynamem.client.invoke import stack_outputs


class Door:
    """A store, with a client on the same transport for what `BaseStore` cannot ask."""

    def __init__(self, kind, stack):
        if kind == "in-process":
            index = {
                "embed": BedrockEmbeddings(model_id="amazon.titan-embed-text-v2:0", dimensions=256),
                "dims": 256,
                "fields": ["text", "m.summary", "notes[*].t"],
            }
            self.store = DynamoDBStore("in-process", index=index, ttl={"default_ttl": 60})
            self.store.setup()
            self.client, self.table = self.store.memory, "in-process"
        else:
            self.client = (
                MemoryClient(stack.url) if kind == "http" else MemoryClient.from_stack(stack.stack)
            )
            self.store = MemoryStore(self.client)
            self.table = stack_outputs(boto3.Session(), stack.stack)["TableName"]

    def item(self, namespace, key):
        return self.client.get(namespace, key, refresh_ttl=False)

    def seconds_left(self, namespace, key):
        expires_at = self.item(namespace, key)["expires_at"]
        return datetime.fromisoformat(expires_at).timestamp() - time.time()

    def set_expiry(self, namespace, key, seconds):
        boto3.resource("dynamodb").Table(self.table).update_item(
            Key={"PK": ":".join(namespace), "SK": key},
            UpdateExpression="SET expires_at = :at",
            ExpressionAttributeValues={":at": int(time.time() + seconds)},
        )

    def is_embedded(self, namespace):
        return all(item["index_state"] != "pending" for item in self.client.items(namespace))
