"""WIT values in Python, on their way into a guest, out to an import, and back through both."""

from collections.abc import Iterator
from typing import Any

import pytest
from lockgate import GuestError, Plugin, PluginError, Variant
from support import guest

EVERYTHING: dict[str, Any] = {
    "truth": True,
    "signed": (-(2**7), -(2**15), -(2**31), -(2**63)),
    "unsigned": (2**8 - 1, 2**16 - 1, 2**32 - 1, 2**64 - 1),
    "floats": (0.5, float("inf")),
    "letter": "😀",
    "text": "a\0é",
    "bytes": b"\0\xff",
    "shapes": [
        Variant("empty"),
        Variant("circle", 1.5),
        Variant("path", [{"x": 1, "short-name": "p"}, {"x": 2, "short-name": None}]),
    ],
    "colour": "dark-blue",
    "rights": {"read", "change-owner"},
    "maybe": [None, Variant("some", None), Variant("some", 7)],
    "results": [Variant("ok", 1), Variant("err", "no")],
    "bare": [Variant("ok"), Variant("err")],
}

seen: list[Any] = []


def reflect(value: Any) -> Any:
    seen.append(value)
    return value


def look_up(key: str) -> object:
    if key == "absent":
        raise GuestError("dark_blue")
    return {"a": 1, "wrong": "text"}[key]


@pytest.fixture(scope="module")
def mirror() -> Iterator[Plugin]:
    imports: dict[str, Any] = {"test:values/shapes.reflect": reflect, "look_up": look_up}
    with Plugin(guest("mirror"), imports=imports | {"unused": print}) as plugin:
        yield plugin


def test_every_value_comes_back_as_it_went(mirror: Plugin) -> None:
    returned = mirror.call("pass-on", EVERYTHING)
    assert returned == seen[-1] == EVERYTHING
    assert returned["shapes"][1].case == "circle" and type(returned["bytes"]) is bytes


def test_the_guest_sees_what_was_meant(mirror: Plugin) -> None:
    described = mirror.call("describe", EVERYTHING)
    for part in ["18446744073709551615", "[None, Some(None), Some(Some(7))]", '[Ok(1), Err("no")]']:
        assert part in described


@pytest.mark.parametrize(
    ("field", "loose", "exact"),
    [
        ("bytes", bytearray(b"ab"), b"ab"),
        ("bytes", memoryview(b"ab"), b"ab"),
        ("bytes", range(2), b"\0\1"),
        ("floats", [1, 2], (1.0, 2.0)),
        ("rights", ["change_owner"], {"change-owner"}),
        ("shapes", ("empty",), [("empty", None)]),
        ("shapes", [("path", [{"x": 1}])], [("path", [{"x": 1, "short-name": None}])]),
    ],
)
def test_other_natural_forms_are_taken(mirror: Plugin, field: str, loose: Any, exact: Any) -> None:
    assert mirror.call("pass_on", EVERYTHING | {field: loose})[field] == exact


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("truth", 1, TypeError, "expected a bool, not int"),
        ("signed", (128, 0, 0, 0), OverflowError, "item 0: the number does not fit in s8"),
        ("unsigned", (0, 0, 0, -1), OverflowError, "item 3: the number does not fit in u64"),
        ("unsigned", (0, 0, 1.0, 0), TypeError, "item 2"),
        ("unsigned", (0, 0), TypeError, "expected 4 items, not 2"),
        ("floats", (1e39, 0), OverflowError, "f32"),
        ("floats", ("1", 0), TypeError, "item 0"),
        ("letter", "ab", TypeError, "one character"),
        ("text", b"a", TypeError, "expected a str, not bytes"),
        ("text", "\ud800", TypeError, "surrogates"),
        ("bytes", "ab", TypeError, "expected a list, not str"),
        ("bytes", [256], OverflowError, "u8"),
        ("shapes", [("square", 1)], TypeError, "one of empty, circle, path, not 'square'"),
        ("shapes", [("empty", 1)], TypeError, "no payload"),
        ("shapes", [("path", [{}])], TypeError, "field x: it is missing"),
        ("shapes", [("path", [{"x": 1, "y": 2}])], TypeError, "not 'y'"),
        ("rights", "read", TypeError, "a set of names"),
        ("maybe", [7], TypeError, "a Variant"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_before_the_call(
    mirror: Plugin, field: str, value: Any, error: type[Exception], message: str
) -> None:
    seen.clear()
    with pytest.raises(error, match=f"^argument value of pass-on: field {field}: .*{message}"):
        mirror.call("pass-on", EVERYTHING | {field: value})
    assert not seen


def test_results_are_returned_or_raised_in_both_directions(mirror: Plugin) -> None:
    assert mirror.call("look-up", "a") == 1
    with pytest.raises(GuestError) as error:
        mirror.call("look-up", "absent")
    assert error.value.value == "dark-blue"
    with pytest.raises(TypeError, match="the result of look_up"):
        mirror.call("look-up", "wrong")
    assert "\x1b" not in str(GuestError("\x1b[2J"))


def test_a_handle_is_refused(mirror: Plugin) -> None:
    with pytest.raises(TypeError, match="handle"):
        mirror.call("make")


def test_a_guest_cannot_return_more_than_the_limit(mirror: Plugin) -> None:
    assert mirror.call("zeros", 2_000_000) == bytes(2_000_000)
    with pytest.raises(PluginError):
        mirror.call("zeros", 100_000_000)
