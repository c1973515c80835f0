"""Components that stay loaded, and are called by name."""

from __future__ import annotations

import inspect
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from subprocess import DEVNULL
from typing import Any, NamedTuple, final

from . import _native
from ._errors import Error, TimeoutExpired
from ._hooks import Approve, Audit, Hooks
from ._policy import Path, Policy, Trace, native_policy
from ._process import operation
from ._source import Source
from ._streams import NativeStream, Stream, native_stream
from ._threads import async_form, caller, settle


class Variant(NamedTuple):
    """A case of a WIT `variant`, or of a `result` within another value, and its payload."""

    case: str
    value: Any = None


@dataclass
class PluginSettings:
    """What the native half needs to load a plugin."""

    source: Source
    import_names: list[str]
    pool: int
    outputs: tuple[NativeStream, NativeStream]
    compile_timeout: float | None


@final
class Plugin:
    """A component, from a path or from bytes, whose exports can be called. Threads can share one.

    Its memory and its children live on from one call to the next. A call that fails ends them, and
    the next call gets a fresh instance. Up to `pool` calls run at once, each in its own instance.

    `imports` has a function for each import that the host does not provide, under its own name or
    as "example:chat/room.say". The hooks are those of `Sandbox`, and also cover the guest's files.
    """

    def __init__(
        self,
        component: Path | bytes,
        policy: Policy | None = None,
        *,
        imports: Mapping[str, Callable[..., object]] | None = None,
        pool: int = 1,
        stdout: Stream = DEVNULL,
        stderr: Stream = DEVNULL,
        approve: Approve | None = None,
        audit: Audit | None = None,
        trace: Trace | None = None,
        watch_children: bool = False,
        compile_timeout: float | None = None,
        max_compile_memory: int | None = None,
    ) -> None:
        functions = dict(imports or {})
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(f"the import {name} is not a function")
        source = Source(component, max_compile_memory)
        outputs = native_stream(stdout), native_stream(stderr)
        settings = PluginSettings(source, list(functions), pool, outputs, compile_timeout)
        self._host = tuple(functions.values()), _await_import
        self._hooks = hooks = Hooks(approve, audit, trace, watch_children)
        try:
            with operation(hooks, source.name):
                self._native = _native.Plugin(settings, native_policy(policy), hooks, caller.cancel)
        except BaseException:
            hooks.stop()
            raise
        weakref.finalize(self, self._native.close)

    def call(
        self, name: str, /, *args: object, timeout: float | None = None, fresh: bool = False
    ) -> Any:
        """Call an export, by its own name or as "example:lint/rules.check", and return its result.

        The `err` of a `result` is raised as `GuestError`. `timeout` includes the wait for a free
        instance, and the policy's applies too. With `fresh`, the instance remembers no earlier call.
        """
        # This is `operation` written out, since a context manager is a large part of an empty call.
        try:
            if self._hooks.inbox is None:
                return self._native.call(name, args, timeout, fresh, self._host, caller.cancel)
            with self._hooks:
                return self._native.call(name, args, timeout, fresh, self._host, caller.cancel)
        except TimeoutExpired as error:
            error.cmd = error.cmd or name
            raise

    call_async = async_form(call)

    def close(self) -> None:
        """End its instances and their children. Calls that are under way raise `Error`."""
        with self._hooks:
            self._native.close()

    close_async = async_form(close)

    def __enter__(self) -> Plugin:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Plugin:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()


load_plugin_async = async_form(Plugin)


def _await_import(awaitable: Awaitable[object], seconds_left: float | None) -> tuple[object] | None:
    """The result of an async import, on the caller's loop. None if the call's time has run out."""
    cancel, started = caller.cancel, time.monotonic()
    if cancel is None:
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise TypeError("an async import needs call_async")

    def is_abandoned() -> bool:
        is_late = seconds_left is not None and time.monotonic() - started >= seconds_left
        return is_late or cancel.is_set()

    result = settle(awaitable, caller.loop, is_abandoned)
    if cancel.is_set():
        raise Error("it was cancelled")
    return result
