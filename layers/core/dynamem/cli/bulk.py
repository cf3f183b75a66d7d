"""Import and export."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated

import typer

from dynamem.cli.options import AsJson, Stack, Url, as_text, connect, labels
from dynamem.cli.output import counted, inert, note, print_json, progress, say
from dynamem.rules.errors import DynamemError, InvalidRequest

_NOT_STORED = {
    "expired": "skipped as expired",
    "older": "skipped as older than the stored memory (--overwrite restores them)",
    "repeated": "lines that repeat a key",
    "bad_lines": "bad lines",
}


def import_(
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="JSON Lines of items, or - for stdin.")
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Restore over memories that are newer, too.")
    ] = False,
    url: Url = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Store a file's items. Exits with 1 if any line is bad. Safe to run again."""
    from dynamem.client.transfer import import_lines

    client, counts = connect(url, stack), Counter[str]()
    size = Path(file.name).stat().st_size if Path(str(file.name)).is_file() else None
    with progress() as bar:
        task = bar.add_task("importing", total=size)
        try:
            for step in import_lines(client, as_text(file), overwrite=overwrite):
                counts += step.counts + Counter(bad_lines=len(step.bad_lines))
                for number, reason in step.bad_lines:
                    note(f"line {number}: {reason}")
                position = file.tell() if size else 0
                bar.update(task, completed=position, description=counted(counts["stored"]))
        except (DynamemError, KeyboardInterrupt):
            if counts["stored"]:
                note(f"stopped after {counted(counts['stored'])}; importing the file again is safe")
            raise
    if as_json:
        print_json({"imported": counts["stored"], **{name: counts[name] for name in _NOT_STORED}})
    else:
        rest = (f"; {text}: {counts[name]:,}" for name, text in _NOT_STORED.items() if counts[name])
        say(f"imported {counted(counts['stored'])}{''.join(rest)}")
    if counts["bad_lines"]:
        raise typer.Exit(1)


def export(
    namespace: Annotated[str, typer.Argument(help="With its descendants. Default: all.")] = "",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Default: stdout.")
    ] = None,
    url: Url = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Write memories as JSON Lines, refreshing none."""
    from dynamem.client.transfer import export_line

    client, count = connect(url, stack), 0
    with _destination(output) as file, progress(hidden=file.isatty()) as bar:
        task = bar.add_task("exporting", total=None)
        for count, item in enumerate(client.items(labels(namespace)), start=1):
            file.write(inert(export_line(item)).encode() + b"\n")
            bar.update(task, description=counted(count))
    if as_json and output:
        print_json({"exported": count})
    else:
        note(f"exported {counted(count)}")


@contextmanager
def _destination(path: Path | None) -> Iterator[IO[bytes]]:
    """Replace a file only by a whole export, so that a failure keeps the last good one."""
    if path is None:
        yield sys.stdout.buffer
    elif not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    elif path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as stream:
            yield stream
    else:
        target = path.resolve()
        with NamedTemporaryFile(dir=target.parent, prefix=f"{target.name}.", delete=False) as draft:
            try:
                yield draft
                if not draft.tell() and target.exists() and target.stat().st_size:
                    raise InvalidRequest(
                        f"found no memories, so {path} is left as it is; is the namespace right?"
                    )
                draft.close()
                Path(draft.name).replace(target)
            finally:
                Path(draft.name).unlink(missing_ok=True)
