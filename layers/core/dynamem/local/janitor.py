"""A process that outlives the server, to end its workers and remove its scratch folder.

After `kill -9` the server can do neither. But its end of a pipe closes however it dies, and the
janitor waits for that. This file is also the janitor's program, so it imports nothing of ours.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Janitor(NamedTuple):
    scratch: Path
    group: int  # The process group in which to start whatever must not be left running.


@contextmanager
def janitor() -> Iterator[Janitor]:
    command, pipe = [sys.executable, "-I", "-S", __file__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=0) as process:
        if not (line := process.stdout and process.stdout.readline()):
            raise OSError("could not make a temporary folder")
        yield Janitor(Path(os.fsdecode(line.removesuffix(b"\n"))), process.pid)


def _wait_and_clean_up() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # Made here, so that there is no moment at which the folder exists and nobody would remove it.
    scratch = Path(tempfile.mkdtemp(prefix="dynamem-"))
    try:
        os.write(sys.stdout.fileno(), bytes(scratch) + b"\n")
        sys.stdin.read()
    finally:
        os.killpg(os.getpid(), signal.SIGTERM)
        for _ in range(20):  # A worker may add a file in the instant before it dies.
            shutil.rmtree(scratch, ignore_errors=True)
            if not scratch.exists():
                break
            time.sleep(0.05)
        os.killpg(os.getpid(), signal.SIGKILL)  # Any that ignored the first signal, and ourselves.


if __name__ == "__main__":
    _wait_and_clean_up()
