"""A command for WASI 0.3, whose files and output go through Python's own WASI 0.2."""

import asyncio
from pathlib import Path

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import monotonic_clock


async def slow(has_quick_ended: asyncio.Event) -> None:
    await has_quick_ended.wait()
    print("slow", flush=True)


async def quick(has_ended: asyncio.Event) -> None:
    await monotonic_clock.wait_for(1_000_000)
    print("quick", flush=True)
    has_ended.set()


class Run(exports.Run):
    async def run(self) -> None:
        event = asyncio.Event()
        await asyncio.gather(slow(event), quick(event))
        try:
            print(Path("a").read_text(), flush=True)
        except OSError:
            raise Err(None) from None
