"""The confined half of service.py. It exchanges lines of JSON with that."""

import contextlib
import importlib
import io
import json
import sys
import traceback


def send(kind: str, text: str) -> None:
    print(json.dumps([kind, text]), file=sys.__stdout__, flush=True)


def table(name: str) -> object:
    """The tool: asks the service for a table's rows."""
    send("table", name)
    if (rows := json.loads(sys.stdin.readline())) is None:
        raise KeyError(name)
    return rows


names = {"pd": importlib.import_module("pandas"), "table": table}
send("ready", "")
code = json.loads(sys.stdin.readline())
try:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, names)  # noqa: S102
    send("output", output.getvalue())
except Exception as error:  # noqa: BLE001
    send("error", "".join(traceback.format_exception_only(error)))
