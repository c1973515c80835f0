"""Does what its arguments say, and hides every error."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from wit_world import exports


def perform(verb: str, target: str) -> None:
    if verb == "read":
        Path(target).read_bytes()
    elif verb == "write":
        Path(target).write_text("result")
    elif verb == "mkdir":
        os.makedirs(target, exist_ok=True)
    else:
        host, port = target.split(":")
        with socket.socket() as connection:
            connection.connect((host.encode(), int(port)))


class Run(exports.Run):
    def run(self) -> None:
        for verb, target in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
            with suppress(OSError):
                perform(verb, target)
                print(verb, target, flush=True)
