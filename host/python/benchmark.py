"""benchmark.py SIDE COUNT [COMPONENT]: prints how long COUNT operations took, and how many worked."""

import subprocess
import sys
import time
from collections.abc import Callable

import lockgate
import wasmtime
import wasmtime.component

Operation = Callable[[], bool]


def plugin(path: str) -> Operation:
    loaded = lockgate.Plugin(path, imports={"note": len})
    return lambda: loaded.call("nothing", timeout=60) is None


def wasmtime_package(path: str) -> Operation:
    engine = wasmtime.Engine()
    component = wasmtime.component.Component.from_file(engine, path)
    linker, store = wasmtime.component.Linker(engine), wasmtime.Store(engine)
    linker.define_unknown_imports_as_traps(component)
    nothing = linker.instantiate(store, component).get_func(store, "nothing")
    assert nothing is not None
    return lambda: nothing(store) is None


def sandbox() -> Operation:
    box = lockgate.Sandbox()
    return lambda: box.run(["true"]).returncode == 0


def subprocess_module() -> Operation:
    return lambda: subprocess.run(["true"], capture_output=True, check=False).returncode == 0


SIDES: list[Callable[..., Operation]] = [plugin, wasmtime_package, sandbox, subprocess_module]

side, count, *paths = sys.argv[1:]
operation = {it.__name__: it for it in SIDES}[side](*paths)
operation()
started = time.perf_counter_ns()
worked = sum(operation() for _ in range(int(count)))
print(time.perf_counter_ns() - started, worked)
