"""Runs a WebAssembly program on a team of workers."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE, CompletedProcess
from typing import Any

from . import _native
from ._errors import CalledProcessError, LimitExceeded, TimeoutExpired
from ._hooks import Approve, Audit, Hooks
from ._policy import Path, Policy, Trace, native_policy
from ._process import operation
from ._source import Source
from ._streams import MAX_OUTPUT, NativeStream, Stream, Text, native_stream
from ._threads import async_form, caller


class CompletedRun(CompletedProcess[Any]):
    """A run that has ended. `returncode` is the status that `lockgate run` would exit with."""

    #: What `lockgate run --report` would write: each worker's outcome, and what it used.
    report: dict[str, Any]


@dataclass
class Job:
    """What the native half needs for a run."""

    source: Source
    args: list[str]
    workers: int
    keep_going: bool
    streams: tuple[NativeStream, NativeStream, NativeStream]
    max_output: int
    timeout: float | None


def run(
    program: Path | bytes,
    args: Sequence[Path] = (),
    *,
    policy: Policy | None = None,
    workers: int = 1,
    keep_going: bool = False,
    input: str | bytes | None = None,
    stdin: Stream = DEVNULL,
    stdout: Stream = PIPE,
    stderr: Stream = PIPE,
    timeout: float | None = None,
    check: bool = False,
    text: bool = False,
    encoding: str | None = None,
    errors: str | None = None,
    max_output: int = MAX_OUTPUT,
    approve: Approve | None = None,
    audit: Audit | None = None,
    trace: Trace | None = None,
    watch_children: bool = False,
    max_compile_memory: int | None = None,
) -> CompletedRun:
    """Run a component or a preview 1 module, from a path or from bytes, to its end.

    One worker's failure stops the others, unless they `keep_going`. `timeout` includes compiling.
    Streams and text are as for `Sandbox.run`, and the hooks as for `Plugin`.
    """
    if isinstance(args, str):
        raise TypeError("the arguments are a list, not one str")
    as_text = Text(text, encoding, errors)
    streams = as_text.stdin(stdin, input), native_stream(stdout), native_stream(stderr)
    source, words = Source(program, max_compile_memory), [os.fspath(arg) for arg in args]
    job = Job(source, words, workers, keep_going, streams, max_output, timeout)
    command = [source.name, *words]
    hooks = Hooks(approve, audit, trace, watch_children)
    try:
        with operation(hooks, command):
            line, out, err, expired = _native.run(job, native_policy(policy), hooks, caller.cancel)
    finally:
        hooks.stop()

    report = json.loads(line)
    if expired is not None:
        error = TimeoutExpired(command, expired, out, err)
        error.report = report
        raise error
    if limit := report["limit"]:
        message = f"the children passed their {limit}"
        raise LimitExceeded(message, limit.replace("-", "_"), out, err)
    output = as_text.captured(stdout, out), as_text.captured(stderr, err)
    if check and report["status"]:
        raise CalledProcessError(report["status"], command, *output)
    done = CompletedRun(command, report["status"], *output)
    done.report = report
    return done


run_async = async_form(run)
