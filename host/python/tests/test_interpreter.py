"""What happens to the whole interpreter: Ctrl-C, forks, its exit, and long use."""

import signal

import pytest
from support import eventually, interpreter, output_of, sleepers, unique_seconds


@pytest.mark.parametrize(
    "wait",
    [
        "box.run(['sleep', SECONDS])",
        "with box.spawn(['sleep', SECONDS]) as it: it.wait()",
        "plugin.call('perform', ['run', 'sleep', SECONDS])",
        "plugin.call('perform', ['start', 'sleep', SECONDS]); plugin.call('perform', ['spin'])",
        "lockgate.run(guest('probe'), ['run', 'sleep', SECONDS], policy=policy)",
        "asyncio.run(box.run_async(['sleep', SECONDS]))",
    ],
)
def test_ctrl_c_ends_a_wait_and_its_programs(wait: str) -> None:
    seconds = unique_seconds()
    python = interpreter(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        SECONDS, policy = "{seconds}", lockgate.Policy(run=[dict(program="sleep")])
        box, plugin = lockgate.Sandbox(), unruly(policy)
        def announce():
            eventually(lambda: sleepers(SECONDS))
            time.sleep(1)
            print("waiting")
        threading.Thread(target=announce).start()
        try:
            {wait}
        except KeyboardInterrupt:
            print(sleepers(SECONDS), box.run(["true"]).returncode, plugin.call("count"))
    """)
    assert python.stdout and python.stdout.readline() == "waiting\n"
    python.send_signal(signal.SIGINT)
    assert output_of(python) == "0 0 1\n"


def test_a_fork_can_use_nothing_inherited_and_harms_nothing() -> None:
    python = interpreter("""
        policy, events = lockgate.Policy(read=["data"]), []
        box, plugin = lockgate.Sandbox(policy, audit=events.append), unruly()
        cat = box.spawn(["cat"], text=True)
        plugin.call("count")
        (reader := threading.Thread(target=lambda: print(cat.stdout.readline().strip(), end=" "))).start()
        if not (fork := os.fork()):
            for use in (lambda: box.run(["true"]), lambda: plugin.call("count"), cat.wait,
                        cat.poll, cat.kill, lambda: cat.stdin):
                try:
                    use()
                except lockgate.Error as error:
                    print("forked" in str(error), end=" ")
            for inherited in (cat, box, plugin):
                inherited.close()
            print(lockgate.Sandbox(policy).run(["ls", "data"]).stdout, unruly().call("count"))
            sys.exit()
        assert os.waitpid(fork, 0)[1] == 0
        cat.stdin.write("alive\\n")
        reader.join()
        print(plugin.call("count"), box.run(["true"]).returncode)
    """)
    assert output_of(python) == "True " * 6 + "b'a.txt\\n' 1\nalive 2 0\n"


def test_a_fork_keeps_neither_pipes_nor_the_watchdog_waiting() -> None:
    seconds = unique_seconds()
    python = interpreter(f"""
        box = lockgate.Sandbox(lockgate.Policy(private_view="off"))
        cat = box.spawn(["cat"])
        box.run("setsid sleep {seconds} >/dev/null 2>&1 &", shell=True)
        if not os.fork():
            sys.stdin.read()
            print("the fork lived on")
            os._exit(0)
        cat.stdin.close()
        print(cat.wait(PATIENCE))
        time.sleep(1000)
    """)
    assert python.stdout and python.stdout.readline() == "0\n"
    eventually(lambda: sleepers(seconds) == 1)
    python.kill()
    eventually(lambda: sleepers(seconds) == 0)
    assert python.communicate() == ("the fork lived on\n", "")


def test_multiprocessing_workers_make_their_own() -> None:
    python = interpreter("""
        import multiprocessing
        def work(number):
            with lockgate.Sandbox() as own:
                return int(own.run(["echo", str(number)]).stdout)
        box = lockgate.Sandbox()
        box.run(["true"])
        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(pool.map(work, range(6)), box.run(["true"]).returncode)
    """)
    assert output_of(python) == "[0, 1, 2, 3, 4, 5] 0\n"


def test_the_exit_neither_hangs_nor_leaves_a_process() -> None:
    seconds = unique_seconds()
    python = interpreter(f"""
        import contextlib
        words, policy = ["sleep", "{seconds}"], lockgate.Policy(run=[dict(program="sleep")])
        box, plugin = lockgate.Sandbox(audit=id), unruly(policy, pool=2, audit=id)
        kept = box.spawn(words)
        def in_background(work):
            def quietly():
                with contextlib.suppress(lockgate.Error):
                    work()
            threading.Thread(target=quietly, daemon=True).start()
        in_background(kept.stdout.read)
        in_background(lambda: box.run(words))
        in_background(lambda: plugin.call("perform", ["spin"]))
        in_background(lambda: plugin.call("perform", ["run", *words]))
        in_background(lambda: lockgate.run(guest("probe"), ["run", *words], policy=policy, audit=id))
        eventually(lambda: sleepers(words[1]) == 4)
    """)
    assert output_of(python) == ""
    eventually(lambda: sleepers(seconds) == 0)


def test_20000_mixed_calls_leave_memory_and_descriptors_flat() -> None:
    python = interpreter("""
        import contextlib, gc
        def note(text):
            return dict(known=1)[text]
        box = lockgate.Sandbox()
        plugin = unruly(lockgate.Policy(read=["data"]), note, audit=id)
        often = [["read", "data/a.txt"], ["read", "absent"], ["note", "known"], [1], ["print", "x" * 999]]
        def mixed(count):
            for step in range(count):
                with contextlib.suppress(lockgate.Error, KeyError, TypeError):
                    match step % 200:
                        case 0: box.run(["false"], check=True)
                        case 1: box.run(["sleep", "9"], timeout=0.001)
                        case 2: box.run(["absent"])
                        case 3: box.spawn(["cat"]).close()
                        case 4: plugin.call("perform", ["spin"], timeout=0.001)
                        case 5: asyncio.run(plugin.call_async("count"))
                        case _ if step % 20 == 6: plugin.call("perform", ["panic"])
                        case _ if step % 20 == 7: plugin.call("perform", ["note", "unknown"])
                        case _: plugin.call("perform", often[step % 5])
            gc.collect()
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
            print(resident, *(len(os.listdir(f"/proc/self/{it}")) for it in ("fd", "task")))
        mixed(2000)
        mixed(20000)
    """)
    before, after = ([int(it) for it in line.split()] for line in output_of(python).splitlines())
    assert after[0] - before[0] < 2 << 20
    assert after[1:] == before[1:]
