"""Policies from keywords are those of policy files."""

from pathlib import Path
from typing import Any

import pytest
from lockgate import Policy, PolicyError, Sandbox


def test_keywords_grant_and_exclude() -> None:
    policy = Policy(write=[Path(".")], deny_read=("secret",), net=None)
    assert policy.check("write", Path("data/new"))
    denial = policy.check("read", "secret")
    assert not denial and denial.reason and "secret" in denial.rule
    assert "data/a.txt" in str(Policy().check("read", "data/a.txt").remedy)


def test_tables_keep_the_users_own_names() -> None:
    odd = 'a "b"\n\\ \x7f\x01é😀'
    rule = {"program": "env", "env": {"IN_RULE": "1"}, "guest_env": ["FROM_GUEST"]}
    with Sandbox(Policy(child_env={"MY_NAME": odd}, run=[rule])) as box:
        assert box.run(["printenv", "MY_NAME"], text=True).stdout == odd + "\n"
        assert b"IN_RULE=1" in box.run(["env"]).stdout


@pytest.mark.parametrize(
    ("keys", "line", "key"),
    [
        ({"reed": ["data"]}, 'reed = ["data"]', "reed"),
        ({"read": "data"}, 'read = "data"', "read"),
        ({"read": ["absent"]}, 'read = ["absent"]', "read absent"),
        ({"private_view": "maybe"}, 'private-view = "maybe"', "private-view"),
        ({"limits": {"total_memory": 5}}, "limits.total-memory = 5", "total-memory"),
        ({"limits": {"memroy": "1GiB"}}, 'limits.memroy = "1GiB"', "limits"),
    ],
)
def test_a_mistake_has_the_message_that_it_has_in_a_file(
    keys: dict[str, Any], line: str, key: str
) -> None:
    Path("p.toml").write_text(f"version = 1\n{line}\n")
    with pytest.raises(PolicyError) as in_file:
        Policy.from_file("p.toml")
    with pytest.raises(PolicyError) as in_code:
        Policy(**keys)
    assert str(in_code.value) == str(in_file.value).replace("p.toml:2", key)


@pytest.mark.parametrize(
    "keys",
    [
        {"read": [object()]},
        {"read": [None]},
        {"env": {1: "a"}},
        {"read": ["\udc80"]},
        {"version": 2},
    ],
)
def test_what_no_file_could_say_is_named_by_its_key(keys: dict[str, Any]) -> None:
    with pytest.raises(PolicyError, match=f"^{next(iter(keys))}: "):
        Policy(**keys)


def test_a_file_can_be_added_to_and_checked() -> None:
    text = 'version = 1\nread = ["."]\n[expect]\ndeny = [["read", "../secret"]]\n'
    Path("data/p.toml").write_text(text)
    assert Policy.from_file("data/p.toml").failed_expectations() == []
    widened = Policy.from_file("data/p.toml", read=["secret"])
    assert widened.check("read", "data/a.txt") and widened.check("read", "secret")
    assert [case[0] for case in widened.failed_expectations()] == ["read"]
    assert Policy(unconfined_children=True, shell=True).warnings()
    with pytest.raises(PolicyError, match="a request is"):
        widened.check("peek", "secret")
