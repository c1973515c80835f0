"""A program that is kept running in a sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import signal
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any, final

from . import _native
from ._errors import TimeoutExpired
from ._hooks import Hooks
from ._streams import Text
from ._threads import async_form, caller


@contextlib.contextmanager
def operation(hooks: contextlib.AbstractContextManager[None], command: object) -> Iterator[None]:
    """Raise what the hooks have raised, and name `command` in a timeout."""
    with hooks:
        try:
            yield
        except TimeoutExpired as error:
            error.cmd = error.cmd or command
            raise


# Closing a pipe takes its lock, which in a fork may belong to a thread that is not there.
_inherited_pipes: list[object] = []


def _end(process: _native.Process, pipes: Sequence[IO[Any] | None]) -> None:
    if process.is_inherited():
        _inherited_pipes.append(pipes)
        return
    process.kill()
    for pipe in filter(None, pipes):
        # What is still buffered for a program that has gone cannot be delivered.
        with contextlib.suppress(BrokenPipeError):
            pipe.close()


@final
class Process:
    """A program that `Sandbox.spawn` has started. It reads like `subprocess.Popen`.

    Closing it, leaving a `with` or dropping it kills the program and its descendants.
    """

    def __init__(
        self,
        args: object,
        started: tuple[_native.Process, list[int | None]],
        text: Text,
        hooks: Hooks,
        sandbox: object,
    ) -> None:
        self._native, descriptors = started
        self._pipes = [
            None if fd is None else text.wrap(open(fd, mode))  # noqa: SIM115
            for fd, mode in zip(descriptors, ("wb", "rb", "rb"), strict=True)
        ]
        self._hooks = hooks
        # Dropping the sandbox would kill the program.
        self._sandbox = sandbox
        self._finalizer = weakref.finalize(self, _end, self._native, self._pipes)
        # A thread may be blocked on a pipe, and hold its lock. The sandbox ends the program at exit.
        self._finalizer.atexit = False
        self.args = args
        #: Its id on the host. In a private view it knows itself by another.
        self.pid = self._native.pid
        #: Its exit code, or minus its signal, once `poll` or `wait` has seen it exit.
        self.returncode: int | None = None

    def _pipe(self, index: int) -> IO[Any]:
        self._native.check_usable()
        if pipe := self._pipes[index]:
            return pipe
        raise ValueError(f"its {('stdin', 'stdout', 'stderr')[index]} is not a pipe")

    @property
    def stdin(self) -> IO[Any]:
        """The other end of its stdin, if that is a pipe."""
        return self._pipe(0)

    @property
    def stdout(self) -> IO[Any]:
        """The other end of its stdout. Give `readline` a size, since the program chooses its lines."""
        return self._pipe(1)

    @property
    def stderr(self) -> IO[Any]:
        """The other end of its stderr, if that is a pipe."""
        return self._pipe(2)

    def poll(self) -> int | None:
        """Its return code, if it has exited. It raises as `wait` does."""
        with operation(contextlib.nullcontext(), self.args):
            if (code := self._native.poll()) is not None:
                self.returncode = code
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Wait for it to exit. If `timeout` passes first, it runs on.

        It raises `TimeoutExpired` or `LimitExceeded` if the sandbox has killed it for that.
        """
        with operation(self._hooks, self.args):
            self.returncode = self._native.wait(timeout, caller.cancel)
        return self.returncode

    def send_signal(self, number: int) -> None:
        """Send a signal to its process group."""
        self._native.signal(number)

    def terminate(self) -> None:
        """Send it SIGTERM."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Kill it and all of its descendants."""
        self._native.kill()

    def close(self) -> None:
        """Kill it, and close its pipes."""
        self._finalizer()

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@final
class AsyncProcess:
    """A program that `Sandbox.spawn_async` has started. It reads like asyncio's own `Process`.

    Closing it, or leaving an `async with`, kills the program and its descendants.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._writer: asyncio.StreamWriter | None = None
        self._readers: dict[int, asyncio.StreamReader] = {}
        self._transports: list[asyncio.BaseTransport] = []
        self.args = process.args
        self.pid = process.pid
        self.send_signal = process.send_signal
        self.terminate = process.terminate
        self.kill = process.kill

    async def _connect(self, limit: int) -> None:
        loop = asyncio.get_running_loop()
        for index, pipe in enumerate(self._process._pipes):
            if pipe is None:
                continue
            reader = self._readers[index] = asyncio.StreamReader(limit)
            make_protocol = functools.partial(asyncio.StreamReaderProtocol, reader)
            if index == 0:
                transport, protocol = await loop.connect_write_pipe(make_protocol, pipe)
                self._writer = asyncio.StreamWriter(transport, protocol, None, loop)
            else:
                self._transports.append((await loop.connect_read_pipe(make_protocol, pipe))[0])

    @property
    def stdin(self) -> asyncio.StreamWriter:
        """The other end of its stdin, if that is a pipe."""
        self._process._pipe(0)
        assert self._writer is not None
        return self._writer

    @property
    def stdout(self) -> asyncio.StreamReader:
        """The other end of its stdout, if that is a pipe."""
        self._process._pipe(1)
        return self._readers[1]

    @property
    def stderr(self) -> asyncio.StreamReader:
        """The other end of its stderr, if that is a pipe."""
        self._process._pipe(2)
        return self._readers[2]

    @property
    def returncode(self) -> int | None:
        """Its exit code, or minus its signal, once `wait` has seen it exit."""
        return self._process.returncode

    async def wait(self) -> int:
        """Wait for it to exit, as `Process.wait` does. If this is cancelled, it runs on."""
        return await async_form(self._process.wait)()

    async def close(self) -> None:
        """Kill it, and close its pipes."""
        if self._process._native.is_inherited():
            return
        # The loop must stop watching the pipes before they are closed.
        if self._writer:
            pipe = self._writer.transport
            if not pipe.is_closing() or pipe.get_write_buffer_size():
                pipe.abort()
        for transport in self._transports:
            transport.close()
        await async_form(self._process.kill)()

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
