"""Programs on a team of workers, and compiling them."""

import os
import subprocess

import lockgate
import pytest
import wasmtime
from lockgate import Policy
from support import eventually, guest, processes


def test_workers_share_the_work_and_are_reported() -> None:
    args = ["--top", "2", "data/a.txt"]
    done = lockgate.run(guest("wordfreq"), args, policy=Policy(read=["data"]), workers=2, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["2", "be", "2", "to"])
    assert [worker["outcome"] for worker in done.report["workers"]] == ["exited", "exited"]
    assert lockgate.run(guest("wordfreq"), args).returncode == 1


def test_streams_and_statuses() -> None:
    plain = guest("plain")
    assert lockgate.run(plain, ["cat"], input=b"\xff").stdout == b"\xff"
    merged = lockgate.run(plain, ["echo", "a"], stderr=lockgate.STDOUT)
    assert (merged.stdout, merged.stderr) == (b'["a"]\n[]\n', None)
    trapped = lockgate.run(plain, ["trap"])
    assert trapped.returncode == 134 and trapped.report["workers"][0]["cause"]
    with pytest.raises(subprocess.CalledProcessError, match="status 3"):
        lockgate.run(plain, ["exit", "3"], check=True)
    with pytest.raises(lockgate.LimitExceeded) as flood:
        lockgate.run(plain, ["cat"], input=b"x" * 1000, max_output=10)
    assert (flood.value.limit, flood.value.stdout) == ("max_output", b"x" * 10)
    with pytest.raises(lockgate.Error, match="workers"):
        lockgate.run(plain, workers=0)


def test_a_timeout_says_what_the_workers_were_doing() -> None:
    lockgate.run(guest("plain"), ["hello"], check=True)
    for timeout, policy in [(3, Policy()), (None, Policy(limits={"timeout": "3s"}))]:
        with pytest.raises(lockgate.TimeoutExpired) as expired:
            lockgate.run(guest("plain"), ["spin"], policy=policy, timeout=timeout)
        report = expired.value.report
        assert report and (expired.value.timeout, report["outcome"]) == (3, "timed-out")
        assert report["workers"][0]["stopped_while"] == "running"


def costly(depth: int) -> bytes:
    """A small module. The compiler's memory and time grow with the square of `depth`."""
    steps = "".join(
        f"(local.set {n} (i32.mul (local.get {n}) (i32.const 3)))" for n in range(depth)
    )
    body = "loop " * depth + steps + "local.get 0 br_if 0 end " * depth
    return bytes(
        wasmtime.wat2wasm(f'(module (func (export "_start") (local{" i32" * depth}) {body}))')
    )


def test_a_costly_file_costs_only_the_compilers_process() -> None:
    assert lockgate.run(costly(3), max_compile_memory=512 << 20).returncode == 0
    with pytest.raises(lockgate.LoadError, match="of memory"):
        lockgate.run(costly(12_000), max_compile_memory=512 << 20)
    with pytest.raises(lockgate.TimeoutExpired):
        lockgate.run(costly(12_000), timeout=0.2)
    ours = f'"host":{os.getpid()},'
    eventually(lambda: not processes(lambda words: any(ours in word for word in words)))
