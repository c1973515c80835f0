"""Confined native programs."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE, CompletedProcess
from typing import Any, final

from . import _native
from ._errors import CalledProcessError
from ._hooks import Approve, Audit, Hooks
from ._policy import Path, Policy, Trace, native_policy
from ._process import AsyncProcess, Process, operation
from ._streams import MAX_OUTPUT, NativeStream, Stream, Text, native_stream
from ._threads import async_form, caller

Args = Path | bytes | Sequence[Path | bytes]
Env = Mapping[str, str | None]


class Launch:
    """What the native half needs to start a program."""

    def __init__(
        self,
        args: Args,
        shell: bool,
        cwd: Path | None,
        env: Env | None,
        streams: tuple[NativeStream, NativeStream, NativeStream],
        timeout: float | None,
    ) -> None:
        given = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
        if not given:
            raise ValueError("there is no program among the arguments")
        words = (["/bin/sh", "-c"] if shell else []) + [os.fsdecode(word) for word in given]
        self.program = words[0]
        self.args = words[1:]
        self.cwd = cwd
        self.env = list(env.items()) if env else []
        self.streams = streams
        self.timeout = timeout


@final
class Sandbox:
    """A lasting place for programs that can reach only what `policy` grants. Threads can share one.

    Its programs share `/tmp` and a loopback network, and what they leave running goes on. Closing
    it, leaving a `with` or dropping it kills them all.

    `approve` is asked about a program or a connection that the policy denies. `audit` gets each
    event, and with `watch_children` those include what programs open. `trace` records them.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        approve: Approve | None = None,
        audit: Audit | None = None,
        trace: Trace | None = None,
        watch_children: bool = False,
    ) -> None:
        self._hooks = Hooks(approve, audit, trace, watch_children)
        try:
            self._native = _native.Sandbox(native_policy(policy), self._hooks)
        except BaseException:
            self._hooks.stop()
            raise
        weakref.finalize(self, self._native.close)

    def run(
        self,
        args: Args,
        *,
        input: str | bytes | None = None,
        stdin: Stream = DEVNULL,
        stdout: Stream = PIPE,
        stderr: Stream = PIPE,
        capture_output: bool = True,
        shell: bool = False,
        cwd: Path | None = None,
        env: Env | None = None,
        timeout: float | None = None,
        check: bool = False,
        text: bool = False,
        encoding: str | None = None,
        errors: str | None = None,
        max_output: int = MAX_OUTPUT,
    ) -> CompletedProcess[Any]:
        """Run a program to its end, as `subprocess.run` does.

        Unlike there, stdin is empty and output is captured by default, up to `max_output` bytes.
        `env` adds to the policy's variables, and None removes one. A timeout or Ctrl-C kills the
        program and its descendants.
        """
        if not capture_output:
            stdout, stderr = (None if it == PIPE else it for it in (stdout, stderr))
        as_text = Text(text, encoding, errors)
        streams = as_text.stdin(stdin, input), native_stream(stdout), native_stream(stderr)
        launch = Launch(args, shell, cwd, env, streams, timeout)
        with operation(self._hooks, args):
            code, out, err = self._native.run(launch, max_output, caller.cancel)
        output = as_text.captured(stdout, out), as_text.captured(stderr, err)
        if check and code:
            raise CalledProcessError(code, args, *output)
        return CompletedProcess(args, code, *output)

    run_async = async_form(run)

    def spawn(
        self,
        args: Args,
        *,
        stdin: Stream = PIPE,
        stdout: Stream = PIPE,
        stderr: Stream = DEVNULL,
        shell: bool = False,
        cwd: Path | None = None,
        env: Env | None = None,
        timeout: float | None = None,
        text: bool = False,
        encoding: str | None = None,
        errors: str | None = None,
    ) -> Process:
        """Start a program to talk to. After `timeout` it is killed, whether or not anybody waits."""
        as_text = Text(text, encoding, errors)
        # An unknown encoding must fail before there are descriptors to leak.
        as_text.captured(PIPE, b"")
        streams = native_stream(stdin), native_stream(stdout), native_stream(stderr)
        launch = Launch(args, shell, cwd, env, streams, timeout)
        with operation(self._hooks, args):
            started = self._native.spawn(launch, caller.cancel)
            return Process(args, started, as_text, self._hooks, self)

    async def spawn_async(
        self,
        args: Args,
        *,
        stdin: Stream = PIPE,
        stdout: Stream = PIPE,
        stderr: Stream = DEVNULL,
        shell: bool = False,
        cwd: Path | None = None,
        env: Env | None = None,
        timeout: float | None = None,
        limit: int = 1 << 16,
    ) -> AsyncProcess:
        """`spawn` for asyncio. `limit` is the longest line that its streams will read."""
        start = async_form(self.spawn)
        started = await start(
            args,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            shell=shell,
            cwd=cwd,
            env=env,
            timeout=timeout,
        )
        process = AsyncProcess(started)
        try:
            await process._connect(limit)
        except BaseException:
            await process.close()
            raise
        return process

    def close(self) -> None:
        """Kill all of its programs, and remove their temporary files."""
        with self._hooks:
            self._native.close()

    close_async = async_form(close)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Sandbox:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()
