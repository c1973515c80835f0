"""A plugin's instances, deadlines, imports and pool."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lockgate
import pytest
from lockgate import GuestError, Plugin, PluginError, Policy
from support import PATIENCE, eventually, guest, sleepers, unique_seconds, unruly


def test_it_reads_only_what_is_granted() -> None:
    with Plugin(guest("linter").read_bytes(), Policy(read=["data"])) as linter:
        assert linter.call("lint", "data/a.txt") == [{"line": 1, "message": "trailing whitespace"}]
        with pytest.raises(GuestError) as denied:
            linter.call("lint", "secret")
        assert isinstance(denied.value.value, str)


def test_mistaken_calls_leave_the_instance_alone() -> None:
    with unruly() as plugin:
        assert (plugin.call("count"), plugin.call("nothing")) == (1, None)
        assert plugin.call("double", 2) == plugin.call("test:plugins/tools.double", 2) == 4
        with pytest.raises(lockgate.Error, match=r"no function absent.*count"):
            plugin.call("absent")
        with pytest.raises(TypeError, match="takes 1 argument, not 0"):
            plugin.call("double")
        with pytest.raises(GuestError):
            plugin.call("perform", ["read", "secret"])
        assert (plugin.call("count"), plugin.call("count", fresh=True)) == (2, 1)


@pytest.mark.parametrize(
    ("words", "kind"),
    [(["panic"], "trapped"), (["exit"], "exited"), (["allocate", "64"], "out-of-memory")],
)
def test_a_failure_ends_the_instance_and_its_children(words: list[str], kind: str) -> None:
    seconds = unique_seconds()
    with unruly(Policy(run=[{"program": "sleep"}], limits={"memory": "32MiB"})) as plugin:
        plugin.call("count")
        plugin.call("perform", ["start", "sleep", seconds])
        assert sleepers(seconds) == 1
        with pytest.raises(PluginError) as failure:
            plugin.call("perform", words)
        assert (failure.value.kind, sleepers(seconds), plugin.call("count")) == (kind, 0, 1)


@pytest.mark.parametrize("words", [["spin"], ["sleep", "1000000"], ["run", "sleep", "1000"]])
def test_deadlines_end_code_and_waits(words: list[str]) -> None:
    run = [{"program": "sleep"}]
    with unruly(Policy(run=run)) as plugin:
        plugin.call("count")
        with pytest.raises(subprocess.TimeoutExpired) as expired:
            plugin.call("perform", words, timeout=0.05)
        assert (expired.value.cmd, expired.value.timeout) == ("perform", 0.05)
        assert plugin.call("count") == 1
    with (
        unruly(Policy(run=run, limits={"timeout": "50ms"})) as plugin,
        pytest.raises(subprocess.TimeoutExpired, match=r"0\.05"),
    ):
        plugin.call("perform", words, timeout=1000)


def test_an_import_runs_on_the_callers_thread_and_raises_there() -> None:
    mine = KeyError("mine")

    def note(text: str) -> int:
        assert threading.current_thread() is threading.main_thread()
        if text == "raise":
            raise mine
        if text == "dawdle":
            time.sleep(0.2)
        if text == "recurse":
            return note(text)
        return int(plugin.call("count") if text == "reenter" else other.call("count"))

    with unruly(note=note) as plugin, unruly() as other:
        assert plugin.call("perform", ["note", "other"]) == "1"
        plugin.call("count")
        with pytest.raises(KeyError) as raised:
            plugin.call("perform", ["note", "raise"])
        assert raised.value is mine and plugin.call("count") == 1
        with pytest.raises(RecursionError):
            plugin.call("perform", ["note", "recurse"])
        with pytest.raises(lockgate.Error, match="its own plugin"):
            plugin.call("perform", ["note", "reenter"])
        with pytest.raises(lockgate.TimeoutExpired):
            plugin.call("perform", ["note", "dawdle"], timeout=0.1)


def test_a_pool_runs_calls_at_once_and_queues_the_rest() -> None:
    inside, release = threading.Barrier(3, timeout=PATIENCE), threading.Event()

    def note(_: str) -> int:
        inside.wait()
        return release.wait(PATIENCE)

    with unruly(note=note, pool=2) as plugin, ThreadPoolExecutor() as threads:
        calls = [threads.submit(plugin.call, "perform", ["note", ""]) for _ in range(2)]
        inside.wait()
        with pytest.raises(lockgate.TimeoutExpired):
            plugin.call("count", timeout=0.05)
        release.set()
        assert [call.result() for call in calls] == ["1", "1"]


def test_closing_ends_a_call_on_another_thread() -> None:
    seconds = unique_seconds()
    plugin = unruly(Policy(run=[{"program": "sleep"}]))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(plugin.call, "perform", ["run", "sleep", seconds])
        eventually(lambda: sleepers(seconds))
        plugin.close()
        assert "closed" in str(call.exception())
    assert sleepers(seconds) == 0
    with pytest.raises(lockgate.Error, match="closed"):
        plugin.call("count")


def test_output_goes_where_it_is_sent() -> None:
    with open("log", "w") as log, unruly(stderr=log) as plugin:
        plugin.call("perform", ["print", "said\n"])
    assert Path("log").read_text() == "said\n"


def test_what_cannot_be_loaded_says_why() -> None:
    with pytest.raises(lockgate.LoadError, match=r"absent\.wasm: cannot read"):
        Plugin("absent.wasm")
    with pytest.raises(lockgate.LoadError, match="not a WebAssembly"):
        Plugin(b"text")
    with pytest.raises(lockgate.LoadError, match="imports note"):
        Plugin(guest("unruly"))
    with pytest.raises(TypeError, match="note is not a function"):
        unruly(note=1)


def test_a_guest_may_not_be_able_to_replace_the_compiler() -> None:
    with pytest.raises(lockgate.PolicyError, match="compiler"):
        unruly(Policy(write=[sys.prefix]))
    scripts = Path(sys.prefix, "bin")
    # The guest could replace the folder that holds this exclusion.
    with pytest.raises(lockgate.PolicyError, match="compiler"):
        unruly(Policy(write=[sys.prefix], deny_write=[scripts / "lockgate"]))
    with unruly(Policy(write=[sys.prefix], deny_write=[scripts])) as plugin:
        with pytest.raises(GuestError):
            plugin.call("perform", ["write", f"{scripts}/planted", ""])
        plugin.call("perform", ["write", f"{sys.prefix}/planted", ""])
    Path(sys.prefix, "planted").unlink()
