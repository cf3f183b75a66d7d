"""Reading the tables that MiniStack saved at a stop, which is how dynamem 0.1.0 kept them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from dynamem.local.database import Damaged, SavedTable, Tables
from dynamem.local.emulator.saving import definition_of

TABLES_FILE = "dynamodb.json"
_STACKS_FILE = "cloudformation.json"


def read_snapshot(folder: Path) -> Tables:
    """Return no tables if nothing was ever saved."""
    if not (folder / TABLES_FILE).exists():
        was_cut_short = (folder / f"{TABLES_FILE}.tmp").exists()  # By a kill at the first stop.
        if was_cut_short or not (folder / _STACKS_FILE).exists():
            return {}
    # Nothing is needed from the stacks. But a folder that has lost one file is not to be trusted.
    _read(folder / _STACKS_FILE)
    saved = _read(folder / TABLES_FILE)

    def setting(scope: str, store: str, key: str) -> Any:
        return saved[store]["data"].get(f"{scope}\0{key!r}")

    try:
        return {
            table["TableArn"]: SavedTable(
                definition_of(table, partial(setting, name.rpartition("\0")[0])), table["items"]
            )
            for name, table in saved["tables"]["data"].items()
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise Damaged(f"{TABLES_FILE} does not hold tables") from error


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())["payload"]
    except FileNotFoundError as error:
        raise Damaged(f"{path.name} is missing") from error
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(f"{path.name} is cut short or is not what was saved") from error
