"""`dynamem local`, and the pipeline running on it."""

import importlib.util
import json
import random
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import boto3
import httpx
import numpy as np
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from langchain_aws import ChatBedrockConverse

from dynamem import MemoryClient
from dynamem.client.invoke import stack_outputs
from dynamem.local.deploy import load_template
from dynamem.local.emulator.expiry import take_over_expiry
from dynamem.local.emulator.queries import speed_up_queries
from dynamem.local.emulator.vectors import speed_up_vectors
from dynamem.local.process import local_stack
from dynamem.storage.attributes import encode_row
from dynamem.storage.schema import index_definition
from tests.support.fake_model import serving


def test_the_demo_ranks_the_proxy_first_and_moves_its_expiry_alone():
    printed = subprocess.check_output([sys.executable, "-m", "dynamem", "demo"], text=True)
    ranking, expiries = (part.splitlines()[2:5] for part in printed.split("\n\n")[2:4])

    assert ranking[0].split()[1] == "proxy"
    assert [row.split()[-2] for row in expiries] == ["+72", "+0", "+0"]
    context = printed[printed.index("<memories>") :]
    assert context.index("Lisbon marathon") < context.index("left knee")
    assert "boiler" not in context


def test_memories_outlive_a_restart_and_the_pipeline_goes_on(
    tmp_path, model, eventually, monkeypatch
):
    arguments = [
        f"--data={tmp_path / 'data'}",
        "--parameter=Dimensions=64",
        f"--bedrock-url={model.url}",
    ]
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for run in ("first", "second"):
        with local_stack(*arguments) as stack, MemoryClient(stack.url) as client:
            client.put(["u"], run, {"text": run})
            if run == "second":  # The first run stops before its memory is embedded.
                eventually(lambda: [i["index_state"] for i in client.items()] == ["indexed"] * 2)
                assert client.search(["u"], query="first")["items"][0]["key"] == "first"

    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", httpx.URL(stack.url).port))


def test_a_signal_during_the_deploy_stops_cleanly(model, tmp_path, eventually):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = ["local", f"--port={port}", f"--data={tmp_path}", f"--bedrock-url={model.url}"]
    with subprocess.Popen(
        [sys.executable, "-m", "dynamem", *arguments], stderr=subprocess.PIPE
    ) as process:
        eventually((tmp_path / "tables.sqlite").exists)
        httpx.get(f"http://127.0.0.1:{port}/_ministack/health", timeout=30)  # The first answer.
        process.send_signal(signal.SIGINT)

        assert b"rror" not in process.stderr.read()
    assert process.returncode == 0


def test_with_the_stream_paused_a_put_is_found_by_the_next_search(stack, client, root, eventually):
    functions, table = (
        boto3.client("lambda"),
        stack_outputs(boto3.Session(), stack.stack)["TableName"],
    )
    mappings = functions.list_event_source_mappings()["EventSourceMappings"]
    [stream] = [
        mapping["UUID"] for mapping in mappings if f"/{table}/" in mapping["EventSourceArn"]
    ]
    functions.update_event_source_mapping(UUID=stream, Enabled=False)
    try:
        client.put([root], "k", {"text": "green tea"})
        found = client.search([root], query="tea")
    finally:
        functions.update_event_source_mapping(UUID=stream, Enabled=True)

    assert (found["items"][0]["index_state"], found["complete"]) == ("pending", True)
    eventually(lambda: client.get([root], "k")["index_state"] == "indexed")


@pytest.mark.parametrize("headers", [{"origin": "https://page.invalid"}, {"host": "page.invalid"}])
def test_a_web_page_cannot_use_the_local_stack(stack, headers):
    assert httpx.post(f"{stack.url}/store/namespaces", json={}).status_code == 200
    assert httpx.post(f"{stack.url}/store/namespaces", json={}, headers=headers).status_code == 403


def stock_dynamodb():
    """Return a copy of MiniStack's DynamoDB that nothing has changed."""
    spec = importlib.util.find_spec("ministack.services.dynamodb")
    spec.loader.exec_module(dynamodb := importlib.util.module_from_spec(spec))
    return dynamodb


@pytest.mark.parametrize("function", ["COSINE", "EUCLIDEAN", "DOT_PRODUCT"])
def test_the_quick_vector_search_equals_ministacks_own(function):
    dynamodb = stock_dynamodb()
    stock = dynamodb._search_vectors
    speed_up_vectors(dynamodb)
    dynamodb._create_table(
        {
            "TableName": "table",
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [
                {"AttributeName": n, "KeyType": k} for n, k in (("PK", "HASH"), ("SK", "RANGE"))
            ],
            "AttributeDefinitions": [
                {"AttributeName": n, "AttributeType": "S"} for n in ("PK", "SK")
            ],
            "VectorIndexes": [index_definition(16, function)],
        }
    )
    rng = np.random.default_rng(0)
    request = {
        "TableName": "table",
        "IndexName": "memory-vector-index",
        "TopK": 10,
        "SearchConditionExpression": "PK = :pk",
        "ExpressionAttributeValues": {":pk": {"S": "0"}},
        "SearchVector": [{"N": str(number)} for number in rng.standard_normal(16)],
    }
    for extra in ({}, {"ProjectionExpression": "SK"}):  # The second round replaces every vector.
        for n in range(60):
            row = {"PK": str(n % 2), "SK": str(n), "embedding": rng.standard_normal(16).tolist()}
            dynamodb._put_item({"TableName": "table", "Item": encode_row(row)})
        quick, slow = (
            json.loads(search(request | extra)[2])["SearchResults"]
            for search in (dynamodb._search_vectors, stock)
        )
        assert len(quick) == 10
        assert quick == [{**hit, "Score": pytest.approx(hit["Score"], abs=1e-5)} for hit in slow]
    assert dynamodb._search_vectors(request | {"TopK": 101})[0] == 400


@pytest.mark.parametrize(
    "odd_one",
    [{"N": "0.500"}, {"N": "1e200"}, {"N": "x"}, {"N": 1}, {"S": "1"}, {"N": "1", "S": "1"}],
)
def test_a_long_list_of_numbers_is_checked_and_stored_as_ministack_would(odd_one):
    stock, quick = stock_dynamodb(), stock_dynamodb()
    speed_up_vectors(quick)
    key, replies = {"TableName": "table", "Key": encode_row({"PK": "a", "SK": "b"})}, []
    for dynamodb in (stock, quick):
        numbers = {"L": [{"N": "-0.10"} for _ in range(20)] + [dict(odd_one)]}
        update = {"UpdateExpression": "SET v = :v", "ExpressionAttributeValues": {":v": numbers}}
        dynamodb._create_table({"TableName": "table", **table_properties(indexed=False)})
        replies.append([dynamodb._update_item(key | update)[::2], dynamodb._get_item(key)[::2]])

    assert replies[0] == replies[1]


def keyed_by(*names):
    return [
        {"AttributeName": n, "KeyType": k} for n, k in zip(names, ("HASH", "RANGE"), strict=True)
    ]


def table_properties(indexed, time_type="S"):
    types = {"PK": "S", "SK": "S", **({"created_at": time_type} if indexed else {})}
    index = {
        "IndexName": "timeline",
        "KeySchema": keyed_by("PK", "created_at"),
        "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["value"]},
    }
    return {
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": keyed_by("PK", "SK"),
        "AttributeDefinitions": [
            {"AttributeName": n, "AttributeType": t} for n, t in types.items()
        ],
        **({"GlobalSecondaryIndexes": [index]} if indexed else {}),
    }


@pytest.mark.parametrize("time_type", ["S", "N"])
def test_the_quick_query_equals_ministacks_own(time_type):
    quick, stock, rng = stock_dynamodb(), stock_dynamodb(), random.Random(0)
    speed_up_vectors(quick)
    speed_up_queries(quick)

    def on_both(operation, request):
        request = json.dumps({"TableName": "table", **request})
        ours, theirs = (getattr(db, operation)(json.loads(request)) for db in (quick, stock))
        assert (ours[0], json.loads(ours[2])) == (theirs[0], json.loads(theirs[2])), request
        return json.loads(ours[2])

    def number(kind="S"):
        return {kind: str(rng.randrange(40))}

    def write():
        key = {"PK": {"S": rng.choice("ab")}, "SK": number()}
        row = encode_row({"value": "x" * rng.choice([1, 1, 200_000]), "embedding": [0.25, -1e-5]})
        row |= {"created_at": number(time_type)} if rng.random() < 0.9 else {}
        if rng.random() < 0.2:
            return on_both("_delete_item", {"Key": key})
        return on_both("_put_item", {"Item": key | row, "ReturnConsumedCapacity": "TOTAL"})

    conditions = ["", *(f" AND #s {sign} :a" for sign in ("=", "<", "<=", ">", ">=", "<>", "?"))]
    conditions += [" AND #s BETWEEN :a AND :b", " AND begins_with(#s, :a)", " AND (#s > :a"]
    for dynamodb in (quick, stock):
        dynamodb._create_table({"TableName": "table", **table_properties(True, time_type)})
    rows_compared = 0
    for turn in range(300):
        for _ in range(2 if turn else 100):
            write()
        index = rng.choice([{}, {"IndexName": "timeline"}])
        request = {
            "KeyConditionExpression": "PK = :p" + rng.choice(conditions),
            "ScanIndexForward": rng.random() < 0.5,
            **index,
            **rng.choice([{}, {"Limit": 1}, {"Limit": 7}]),
            **rng.choice([{}, {"Select": "COUNT"}, {"ProjectionExpression": "SK"}]),
            **rng.choice([{}, {}, {"FilterExpression": "size(#v) < :n"}]),
        }
        kind, used = time_type if index else "S", json.dumps(request)
        values = {":p": {"S": rng.choice("aabbc")}, ":a": number(kind), ":b": number(kind)}
        names = {"#s": "created_at" if index else "SK", "#v": "value"}
        for field, all_of in (("Values", values | {":n": {"N": "9"}}), ("Names", names)):
            if some := {name: value for name, value in all_of.items() if name in used}:
                request[f"ExpressionAttribute{field}"] = some
        while cursor := (page := on_both("_query", request)).get("LastEvaluatedKey"):
            request["ExclusiveStartKey"] = cursor
            rows_compared += page["Count"]
    assert rows_compared > 300


def test_lambda_is_told_that_dynamodb_itself_deleted_an_expired_row():
    delete_expired = take_over_expiry(dynamodb := stock_dynamodb())
    table, stream = {"TableName": "table"}, {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
    dynamodb._create_table({**table, **table_properties(False), "StreamSpecification": stream})
    ttl = {"Enabled": True, "AttributeName": "until"}
    dynamodb._update_ttl({**table, "TimeToLiveSpecification": ttl})
    dynamodb._put_item({**table, "Item": encode_row({"PK": "p", "SK": "k", "until": 1.7e9})})
    delete_expired()

    assert [record.get("userIdentity") for record in dynamodb.stream_live_records("table")] == [
        None,
        {"type": "Service", "principalId": "dynamodb.amazonaws.com"},
    ]


def deploy_table(cloudformation, action, name, *, indexed, **resources):
    table = {"Type": "AWS::DynamoDB::Table", "Properties": table_properties(indexed)}
    template = {
        "Resources": {"MemoriesTable": table, **resources},
        "Outputs": {"TableName": {"Value": {"Ref": "MemoriesTable"}}},
    }
    getattr(cloudformation, f"{action}_stack")(StackName=name, TemplateBody=json.dumps(template))
    wait = {"Delay": 0.1, "MaxAttempts": 600}
    cloudformation.get_waiter(f"stack_{action}_complete").wait(StackName=name, WaiterConfig=wait)
    return cloudformation.describe_stacks(StackName=name)["Stacks"][0]["Outputs"][0]["OutputValue"]


def newest_keys(dynamodb, table, partition):
    [index] = dynamodb.describe_table(TableName=table)["Table"]["GlobalSecondaryIndexes"]
    assert (index["IndexStatus"], index.get("Backfilling", False)) == ("ACTIVE", False)
    found = dynamodb.query(
        TableName=table,
        IndexName="timeline",
        KeyConditionExpression="PK = :p",
        ExpressionAttributeValues={":p": {"S": partition}},
        ScanIndexForward=False,
    )
    return [item["SK"]["S"] for item in found["Items"]]


def test_a_stack_update_indexes_a_filled_table_and_removes_a_queue(stack, root):
    cloudformation, dynamodb = boto3.client("cloudformation"), boto3.client("dynamodb")
    function = stack_outputs(boto3.Session(), stack.stack)["ItemsFunctionName"]
    source = {"FunctionName": function, "EventSourceArn": {"Fn::GetAtt": ["Queue", "Arn"]}}
    extra = {
        "Queue": {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": root}},
        "Mapping": {
            "Type": "AWS::Lambda::EventSourceMapping",
            "Properties": {**source, "Enabled": False},
        },
    }

    def queue_and_mapping():
        queues = boto3.client("sqs").list_queues().get("QueueUrls", [])
        mappings = boto3.client("lambda").list_event_source_mappings()["EventSourceMappings"]
        return root in str(queues), root in str(mappings)

    table = deploy_table(cloudformation, "create", root, indexed=False, **extra)
    for key, time in (("a", "2"), ("b", "3"), ("c", "1")):
        row = {"PK": "p", "SK": key, "created_at": time}
        dynamodb.put_item(TableName=table, Item=encode_row(row))
    assert queue_and_mapping() == (True, True)
    deploy_table(cloudformation, "update", root, indexed=True)

    assert newest_keys(dynamodb, table, "p") == ["b", "a", "c"]
    assert queue_and_mapping() == (False, False)


FACTS = {"type": "object", "properties": {"facts": {"type": "array"}}, "required": ["facts"]}
QUESTION = {"modelId": "any.model", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


def bedrock_at(stack):
    once = Config(retries={"total_max_attempts": 1})
    return boto3.client("bedrock-runtime", endpoint_url=stack.aws_endpoint, config=once)


def completion(arguments=None, finish="tool_calls", text=None):
    call = {"id": "c1", "type": "function", "function": {"name": "save", "arguments": arguments}}
    message = {"role": "assistant", "content": text, "tool_calls": [call] if arguments else None}
    usage = {"prompt_tokens": 11, "completion_tokens": 7}
    return 200, {}, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


@pytest.fixture(scope="module")
def chat(model):
    """A stack whose chat server gives `answer`, and notes the `path` and the `request`."""
    chat = SimpleNamespace()

    def answer(request):
        chat.path, chat.request = request.path, json.loads(request.body)
        return chat.answer

    with serving(answer) as url:
        options = f"--chat-url={url}/v1/", "--chat-model=smol", f"--bedrock-url={model.url}"
        with local_stack(*options) as chat.stack:
            chat.bedrock = bedrock_at(chat.stack)
            yield chat


def test_converse_reaches_the_chat_server_with_its_tool_forced(chat):
    chat.answer = completion('{"facts": ["tea"]}')
    tools = [{"toolSpec": {"name": n, "inputSchema": {"json": FACTS}}} for n in ("other", "save")]
    reply = chat.bedrock.converse(
        **QUESTION,
        system=[{"text": "Be brief."}],
        inferenceConfig={"maxTokens": 50, "temperature": 0},
        toolConfig={"tools": tools, "toolChoice": {"tool": {"name": "save"}}},
    )

    assert chat.path == "/v1/chat/completions"
    assert chat.request == {
        "model": "smol",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "max_tokens": 50,
        "temperature": 0,
        "tools": [{"type": "function", "function": {"name": "save", "parameters": FACTS}}],
        "tool_choice": "required",
    }
    assert reply["output"]["message"]["content"] == [
        {"toolUse": {"toolUseId": "c1", "name": "save", "input": {"facts": ["tea"]}}}
    ]
    assert reply["stopReason"] == "tool_use"
    assert reply["usage"] == {"inputTokens": 11, "outputTokens": 7, "totalTokens": 18}


def test_langchain_gets_structured_output_from_the_chat_server(chat):
    chat.answer = completion('{"facts": ["tea"]}')
    llm = ChatBedrockConverse(model="us.amazon.nova-lite-v1:0", client=chat.bedrock)
    structured = llm.with_structured_output({"title": "save", "description": "Save.", **FACTS})

    assert structured.invoke([("system", "Be brief."), ("user", "Hi")]) == {"facts": ["tea"]}
    assert chat.request["tool_choice"] == "required"


@pytest.mark.parametrize(
    ("answer", "reason", "content"),
    [
        (completion(text="Hello", finish="stop"), "end_turn", [{"text": "Hello"}]),
        (completion(text="Hel", finish="length"), "max_tokens", [{"text": "Hel"}]),
        (completion('{"facts": ["t', finish="length"), "max_tokens", []),
        (completion("facts: tea"), "malformed_tool_use", []),
        (completion('["tea"]'), "malformed_tool_use", []),
    ],
)
def test_converse_says_why_the_chat_model_stopped(chat, answer, reason, content):
    chat.answer = answer
    reply = chat.bedrock.converse(**QUESTION)

    assert (reply["stopReason"], reply["output"]["message"]["content"]) == (reason, content)


@pytest.mark.parametrize(
    ("status", "code"),
    [(429, "Throttling"), *((status, "ServiceUnavailable") for status in (200, 404, 500))],
)
def test_a_chat_servers_failure_is_an_error_and_never_an_answer(chat, status, code):
    chat.answer = status, {}, {"error": "no such model"}
    with pytest.raises(ClientError, match=f"{code}Exception"):
        chat.bedrock.converse(**QUESTION)


def test_what_cannot_be_passed_to_the_chat_server_is_refused(chat):
    image = {"image": {"format": "png", "source": {"bytes": b"x"}}}
    with pytest.raises(ClientError, match="not image"):
        chat.bedrock.converse(modelId="any.model", messages=[{"role": "user", "content": [image]}])
    with pytest.raises(ClientError, match="does not stream"):
        chat.bedrock.converse_stream(**QUESTION)


def test_a_chat_server_turns_facts_on(chat):
    if "FactsModelId" not in load_template()["Parameters"]:
        pytest.skip("the template has no FactsModelId")
    cloudformation = boto3.client("cloudformation", endpoint_url=chat.stack.aws_endpoint)
    [stack] = cloudformation.describe_stacks(StackName=chat.stack.stack)["Stacks"]
    given = {p["ParameterKey"]: p["ParameterValue"] for p in stack["Parameters"]}

    assert given["FactsModelId"] == "us.amazon.nova-lite-v1:0"


def test_a_chat_server_that_is_down_is_unavailable(model):
    with socket.socket() as closed:  # Bound but not listening, so connections are refused.
        closed.bind(("127.0.0.1", 0))
        url = f"--chat-url=http://127.0.0.1:{closed.getsockname()[1]}"
        with (
            local_stack(url, "--chat-model=smol", f"--bedrock-url={model.url}") as stack,
            pytest.raises(ClientError, match=r"ServiceUnavailableException.*be reached"),
        ):
            bedrock_at(stack).converse(**QUESTION)


def test_without_a_chat_server_converse_names_the_option():
    with local_stack() as stack, pytest.raises(ClientError, match="--chat-url"):
        bedrock_at(stack).converse(**QUESTION)


def test_with_only_a_bedrock_url_converse_is_forwarded_there():
    with (
        serving(lambda request: (200, {}, {"stopReason": request.path})) as url,
        local_stack(f"--bedrock-url={url}") as stack,
    ):
        assert bedrock_at(stack).converse(**QUESTION)["stopReason"] == "/model/any.model/converse"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chat-model=smol"], "go together"),
        (["--chat-url=http://127.0.0.1:9"], "go together"),
        (["--chat-url=127.0.0.1:9", "--chat-model=smol"], "must start with http"),
        (["--parameter=FactsModelId=us.amazon.nova-lite-v1:0"], "needs --chat-url"),
    ],
)
def test_chat_options_that_cannot_work_are_refused(arguments, message):
    command = [sys.executable, "-m", "dynamem", "local", "--port=0", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert result.returncode == 1
    assert message in result.stderr
