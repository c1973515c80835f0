"""What the tests share."""

import contextlib
import itertools
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lockgate

REPOSITORY = Path(__file__).resolve().parents[3]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
#: How long to wait for what must happen, on a machine that may be busy.
PATIENCE = 120

_counter = itertools.count()


def guest(name: str) -> Path:
    example = TARGET / "guests" / f"{name}.wasm"
    return example if example.exists() else TARGET / "wasm32-wasip2/release" / f"{name}.wasm"


def unruly(policy: lockgate.Policy | None = None, note: Any = len, **more: Any) -> lockgate.Plugin:
    return lockgate.Plugin(guest("unruly"), policy, imports={"note": note}, **more)


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def unique_seconds() -> str:
    """An argument that no other `sleep` on the machine has."""
    return f"1000.{os.getpid():07}{next(_counter):04}"


def processes(matches: Callable[[list[str]], bool]) -> list[Path]:
    """The folders in /proc of the live processes whose arguments match."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if matches(os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[:-1]):
                found.append(folder)
    return found


def sleepers(seconds: str) -> int:
    return len(processes(lambda words: words[1:] == [seconds] and words[0].endswith("sleep")))


def interpreter(code: str) -> subprocess.Popen[str]:
    """Start another Python, which has imported lockgate and this module's names."""
    start = "import asyncio, os, sys, threading, time, lockgate\nfrom support import *\n"
    return subprocess.Popen(
        [sys.executable, "-Wignore:This process", "-c", start + textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process: subprocess.Popen[str]) -> str:
    """What it prints. It must succeed, and say nothing on stderr."""
    try:
        stdout, stderr = process.communicate(timeout=PATIENCE * 3)
    finally:
        process.kill()
    assert (process.returncode, stderr) == (0, ""), stdout + stderr
    return stdout
