"""Each worker sorts its share of a file's lines with `sort`, and worker 0 prints them all."""

import sys

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import cpu_info, data_loader, pipes, sync, team

TIMEOUT_NS = 30_000_000_000


def sort_share(path: str, me: team.Place) -> bytes:
    with data_loader.Loader.open(path) as file:
        lines = file.load(0, file.size()).splitlines(keepends=True)
    start, end = (len(lines) * edge // me.count for edge in (me.index, me.index + 1))
    text = b"".join(lines[start:end])
    with pipes.Command("sort", []) as sort:
        captured = pipes.output([sort], text, len(text) + 4096, TIMEOUT_NS)
    if not captured.outcome.success:
        raise RuntimeError(f"sort failed: {captured.stderr!r}")
    return b" ".join(captured.stdout.splitlines())


def main(path: str) -> None:
    me = team.worker()
    cpus = cpu_info.Machine.open().parallelism()
    shares = sync.Barrier.open("sorted", me.count).exchange(sort_share(path, me), None)
    if me.index == 0:
        joined = b" | ".join(shares).decode()
        print(f"{me.count} workers on {cpus} CPUs sorted their shares: {joined}", flush=True)


class Run(exports.Run):
    def run(self) -> None:
        try:
            main(sys.argv[1])
        except Err as error:
            print(f"{error.value.kind().name}: {error.value.message()}", file=sys.stderr)
            raise Err(None) from None
