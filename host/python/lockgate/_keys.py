"""Writes keyword arguments as the keys of a policy file, for Lockgate's one parser."""

import json
import os
from collections.abc import Iterable, Mapping

from ._errors import PolicyError

# The keys of these tables are the user's own names, in which "_" stays.
VERBATIM_TABLES = ("env", "child-env", "headers")


def to_toml(keys: Mapping[str, object]) -> str:
    """One line for each key that is not None."""
    lines = []
    for key, value in keys.items():
        try:
            lines += _entries({key: value}, is_verbatim=False)
        except (TypeError, UnicodeEncodeError) as error:
            raise PolicyError(f"{key.replace('_', '-')}: {error}") from None
    return "\n".join(lines)


def _entries(table: Mapping[str, object], is_verbatim: bool) -> list[str]:
    entries = []
    for given, value in table.items():
        if not isinstance(given, str):
            raise TypeError(f"a key cannot be of type {type(given).__name__}")
        key = given if is_verbatim else given.replace("_", "-")
        if value is not None:
            entries.append(f"{_string(key)} = {_value(value, key in VERBATIM_TABLES)}")
    return entries


def _value(value: object, is_verbatim: bool = False) -> str:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, str | bytes | os.PathLike):
        return _string(os.fsdecode(value))
    if isinstance(value, Mapping):
        return "{" + ", ".join(_entries(value, is_verbatim)) + "}"
    if isinstance(value, Iterable):
        return "[" + ", ".join(map(_value, value)) + "]"
    raise TypeError(f"a value cannot be of type {type(value).__name__}")


def _string(text: str) -> str:
    # TOML's strings are JSON's, except that they must be UTF-8 and must escape DEL.
    return json.dumps(text.encode().decode(), ensure_ascii=False).replace("\x7f", "\\u007f")
