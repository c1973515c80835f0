"""Standard streams and text, as `subprocess` has them."""

import io
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE
from typing import IO, Any

#: PIPE, DEVNULL, STDOUT, a descriptor, a file, or None for this process's own.
Stream = int | IO[Any] | None
#: For stdin, bytes are its whole content.
NativeStream = int | bytes | None

MAX_OUTPUT = 16 << 20


def native_stream(stream: Stream) -> NativeStream:
    return stream if stream is None or isinstance(stream, int) else stream.fileno()


@dataclass
class Text:
    """Whether and how a program's streams are decoded."""

    wanted: bool
    encoding: str | None
    errors: str | None

    def __bool__(self) -> bool:
        return bool(self.wanted or self.encoding or self.errors)

    def wrap(self, stream: IO[bytes]) -> IO[Any]:
        if not self:
            return stream
        return io.TextIOWrapper(stream, self.encoding or "utf-8", self.errors, line_buffering=True)

    def captured(self, stream: Stream, data: bytes) -> Any:
        return self.wrap(io.BytesIO(data)).read() if stream == PIPE else None

    def stdin(self, stream: Stream, data: str | bytes | None) -> NativeStream:
        """The stdin of a program that is run to its end, to which nobody could write."""
        if data is None:
            return DEVNULL if stream == PIPE else native_stream(stream)
        if stream not in (DEVNULL, PIPE):
            raise ValueError("stdin and input cannot both be given")
        if isinstance(data, str):
            return data.encode(self.encoding or "utf-8", self.errors or "strict")
        return bytes(memoryview(data))
