"""Gives each blocking operation its asyncio form, and lets its callbacks be coroutines."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from . import _native

P = ParamSpec("P")
R = TypeVar("R")

# How often a thread that waits for a coroutine asks whether its result is still wanted.
POLL_SECONDS = 0.01


class Caller(threading.local):
    """The task that this thread works for. Both are None for a caller that blocks."""

    cancel: _native.Cancel | None = None
    loop: asyncio.AbstractEventLoop | None = None


caller = Caller()


def async_form(blocking: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Run `blocking` on a thread of its own: an executor would queue it, and hold up the exit."""

    @functools.wraps(blocking, updated=())
    async def awaitable(*args: P.args, **keywords: P.kwargs) -> R:
        loop, cancel = asyncio.get_running_loop(), _native.Cancel()
        ended: asyncio.Future[None] = loop.create_future()
        outcome: concurrent.futures.Future[R] = concurrent.futures.Future()

        def work() -> None:
            caller.cancel, caller.loop = cancel, loop
            try:
                outcome.set_result(blocking(*args, **keywords))
            except BaseException as error:  # noqa: BLE001
                outcome.set_exception(error)
            # It fails if the loop has closed, and then nobody waits.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(ended.set_result, None)

        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[work], name="lockgate", daemon=True).start()
        try:
            await asyncio.shield(ended)
        except BaseException as interruption:
            cancel.set()
            if isinstance(interruption, asyncio.CancelledError):
                # By the time that the task has ended, so has what it started.
                await asyncio.shield(ended)
                if outcome.exception() is None and hasattr(made := outcome.result(), "close"):
                    made.close()
            raise
        return outcome.result()

    awaitable.__doc__ = f"`{blocking.__name__}` for asyncio. Cancelling the task ends it."
    return awaitable


def settle(
    awaitable: Awaitable[R],
    loop: asyncio.AbstractEventLoop | None,
    is_abandoned: Callable[[], bool],
) -> tuple[R] | None:
    """Run `awaitable` on `loop`, or else on a new one. Cancel it and return None once abandoned."""

    async def watched() -> tuple[R] | None:
        task = asyncio.ensure_future(awaitable)
        try:
            while not is_abandoned():
                if (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                    return (task.result(),)
            return None
        finally:
            task.cancel()

    if loop is None or not loop.is_running():
        return asyncio.run(watched())
    future = asyncio.run_coroutine_threadsafe(watched(), loop)
    while not concurrent.futures.wait([future], POLL_SECONDS).done:
        if loop.is_closed() or is_abandoned():
            return None
    return future.result()
