"""Rows as a release stored them keep their meaning. Never regenerate a file in formats/."""

import json
from pathlib import Path

from tests.support.rig import Rig


def test_format_1_opens_whole_and_needs_no_new_vectors():
    rig = Rig(DIMENSIONS="4")
    for table, rows in json.loads(Path("tests/formats/1.json").read_text()).items():
        for row in rows:
            rig.aws.dynamodb.put_item({"TableName": table, "Item": row})

    fields = ("key", "value", "index_state", "index", "ttl")
    assert [tuple(item[name] for name in fields) for item in rig.client.items()] == [
        ("adopted", {"text": "old"}, "indexed", None, None),
        ("failed", {"text": "POISON"}, "failed", None, None),
        ("hidden", {"text": "x"}, "skipped", False, None),
        ("pending", {"text": "blue"}, "pending", None, None),
        ("title", {"t": "red van"}, "indexed", ["t"], None),
        ("indexed", {"text": "green tea", "n": 0.5}, "indexed", None, 60),
    ]
    assert rig.client.list_namespaces() == [["u"], ["u", "a:b"]]
    assert set(rig.keys_for(["u"], "blue")) == {"adopted", "pending", "title"}
    assert [failure["key"] for failure in rig.client.status()["failures"]] == ["failed"]
    rig.model.texts.clear()
    rig.settle()
    assert rig.model.texts == ["blue"]

    # Its journal rows are put in their present places by the first search that meets them.
    rig.run_for(600)
    rig.keys_for(["u"], "blue")
    rig.settle()
    assert (rig.meta_rows("journal"), rig.client.status()["failed"]) == ([], 1)
    assert rig.keys_for(["u"], order="newest", scope="exact")[0] == "pending"
