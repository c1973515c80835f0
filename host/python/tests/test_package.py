"""What is shipped: the command, the stubs, the manual's code and the example."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any

import lockgate
from support import PATIENCE, REPOSITORY, guest

MANUAL = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.DOTALL)


def test_the_command_is_installed() -> None:
    command = Path(sys.executable).with_name("lockgate")
    assert (
        subprocess.check_output([command, "--version"], text=True).split()[1]
        == lockgate.__version__
    )


def test_the_stubs_match_the_module() -> None:
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "lockgate._native"], check=True)


def test_the_manuals_code_runs_and_is_well_typed() -> None:
    assert MANUAL
    for name in ("linter", "wordfreq"):
        shutil.copy(guest(name), f"{name}.wasm")
    Path(".env").write_text("TOKEN=canary\n")
    Path("notes.txt").write_text("one\ntwo \n")
    Path("Makefile").write_text("test:\n\t@echo passed\n")
    Path("manual.py").write_text("\n".join(MANUAL))
    subprocess.run([sys.executable, "-Werror", "manual.py"], check=True)
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "manual.py"], check=True)


def test_the_example_service_runs_pandas_within_its_limits(folder: Path) -> None:
    script = REPOSITORY / "host/python/examples/service.py"
    flags = ["--port=0", "--seconds=10", "--memory=300MiB"]
    with subprocess.Popen([sys.executable, script, *flags], stdout=subprocess.PIPE) as service:
        try:
            assert service.stdout
            url = service.stdout.readline().split()[-1].decode()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def ask(code: str) -> Any:
                with direct.open(url, code.encode(), PATIENCE) as response:
                    return json.load(response)

            total = "print(pd.DataFrame(table('sales')).units.sum())"
            assert ask(total) == {"output": "16\n"}
            assert "KeyError" in ask("table('salaries')")["error"]
            assert "secret" in ask(f"open('{folder}/secret')")["error"]
            assert (
                "total-memory"
                in ask("a = b'x' * 500_000_000; __import__('time').sleep(99)")["error"]
            )
            assert "10 seconds" in ask("__import__('time').sleep(99)")["error"]
            assert "error" in ask("pd.DataFrame = None; import os; os.write(1, b'[1]\\n')")
            assert ask(total) == {"output": "16\n"}
        finally:
            service.terminate()
