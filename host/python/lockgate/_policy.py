"""Policies, what is asked of them, and what they answer."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, final

from . import _native
from ._keys import to_toml

Path = str | os.PathLike[str]
#: A line of the audit log, parsed.
Event = dict[str, Any]


@final
class Request(tuple[str, ...]):
    """What a guest asks for, as the words of `lockgate check`: `("read", "a.txt")`."""

    #: For "run" and "shell", the variables that the guest sets.
    env: Mapping[str, str]
    #: For "run" and "shell", the working directory, if the guest sets one.
    dir: str | None

    def __new__(
        cls, words: Iterable[str], env: Mapping[str, str] | None = None, dir: str | None = None
    ) -> Request:
        request = super().__new__(cls, words)
        request.env = env or {}
        request.dir = dir
        return request


@dataclass(frozen=True)
class Decision:
    """A policy's answer. It is true if the request is allowed."""

    allowed: bool
    #: The grant that allows the request, or that came closest.
    rule: str
    reason: str | None
    #: What would grant a denied request.
    remedy: str | None

    def __bool__(self) -> bool:
        return self.allowed


class Policy:
    """Grants and limits, which cannot change. `Policy()` grants nothing.

    The keywords are the keys of a policy file, with "_" for "-". A table is a dict. Relative paths
    start at the working directory, and are looked up now.
    """

    def __init__(self, **keys: object) -> None:
        self._native = _native.Policy(to_toml(keys), None)

    @classmethod
    def from_file(cls, path: Path, /, **keys: object) -> Policy:
        """Read a policy file, and add `keys` to it."""
        policy = cls.__new__(cls)
        policy._native = _native.Policy(to_toml(keys), path)
        return policy

    def check(self, *words: Path) -> Decision:
        """Decide a request such as `"read", "a.txt"` as a run would, without carrying it out."""
        return Decision(*self._native.check([os.fspath(word) for word in words]))

    def failed_expectations(self) -> list[Request]:
        """The cases under `expect` that do not hold."""
        return [Request(*case) for case in self._native.failed_expectations()]

    def warnings(self) -> list[str]:
        """What the policy grants that its author may not have meant."""
        return self._native.warnings()


def native_policy(policy: Policy | None) -> _native.Policy:
    if not isinstance(policy, Policy | None):
        raise TypeError(f"expected a Policy, not {type(policy).__name__}")
    return (policy or Policy())._native


class Trace:
    """Records what guests under `policy` and their children touch. Pass it as `trace=`."""

    def __init__(self, policy: Policy) -> None:
        self._native = _native.Trace(native_policy(policy))

    @property
    def touched(self) -> list[Request]:
        """Each distinct request that was allowed, sorted, with real paths."""
        return [Request(*request) for request in self._native.touched()]

    @property
    def denials(self) -> list[Event]:
        """One event for each distinct request that was denied, unless the policy tolerates it."""
        return [json.loads(line) for line in self._native.denials()]

    @property
    def is_complete(self) -> bool:
        """Whether every request was seen and kept. If not, the lists are partial."""
        return self._native.is_complete()
