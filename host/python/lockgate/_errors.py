"""The package's exceptions."""

import subprocess
from typing import Any


class Error(Exception):
    """The base of all of Lockgate's exceptions."""


class PolicyError(Error, ValueError):
    """A policy has a mistake, or would let a guest write code that Lockgate runs."""


class LoadError(Error):
    """A file cannot be read, compiled or linked."""


class Denied(Error, PermissionError):
    """A sandbox's program lies outside the grants."""


class ProgramNotFound(Error, FileNotFoundError):
    """There is no program of that name."""


class TimeoutExpired(subprocess.TimeoutExpired, Error):
    """A deadline passed. `stdout` and `stderr` have the bytes that were captured until then."""

    #: For `run`, the report, which says what each worker was doing.
    report: dict[str, Any] | None = None


class CalledProcessError(subprocess.CalledProcessError, Error):
    """A program that was run with `check=True` failed."""


class LimitExceeded(Error):
    """Programs were killed for passing `limit`, such as "total_memory" or "max_output"."""

    def __init__(
        self, message: str, limit: str = "", stdout: bytes = b"", stderr: bytes = b""
    ) -> None:
        super().__init__(message)
        self.limit = limit
        self.stdout = stdout
        self.stderr = stderr


class PluginError(Error):
    """A call ended its instance. `kind` is "trapped", "out-of-memory", "exited" or "not-started"."""

    def __init__(self, message: str, kind: str = "trapped") -> None:
        super().__init__(message)
        self.kind = kind


class GuestError(Error):
    """The `err` of a WIT `result`, with its payload in `value`. The instance lives on.

    An import raises it to return an `err` of its own.
    """

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value

    def __str__(self) -> str:
        # The guest chose the text, so its control characters must not reach a terminal or a log.
        is_plain = isinstance(self.value, str) and self.value.isprintable()
        return self.value if is_plain else repr(self.value)
