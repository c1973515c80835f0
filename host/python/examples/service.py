"""A service that runs untrusted pandas code, in an interpreter that is confined and already warm.

    pip install pandas
    python service.py &
    curl -d 'print(pd.DataFrame(table("sales")).groupby("region").sum())' http://127.0.0.1:8000

The code can reach nothing but `table`, which calls back into this process. Each request uses up one
interpreter, so that none sees what another has left behind, and the next one warms up meanwhile.
"""

import argparse
import contextlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import lockgate

WORKER = Path(__file__).resolve().with_name("worker.py")
MAX_MESSAGE = 1 << 20
TABLES = {
    "sales": [
        {"region": "north", "units": 3},
        {"region": "south", "units": 8},
        {"region": "north", "units": 5},
    ]
}


class Interpreter:
    """A confined Python, which imports pandas and then waits for one piece of code."""

    def __init__(self, policy: lockgate.Policy) -> None:
        self.sandbox = lockgate.Sandbox(policy)
        self.process = self.sandbox.spawn([sys.executable, "-I", WORKER], cwd="/", text=True)

    def execute(self, code: str, seconds: float) -> dict[str, str]:
        is_late = threading.Event()

        def expire() -> None:
            is_late.set()
            self.process.kill()

        timer = threading.Timer(seconds, expire)
        with self.sandbox, self.process:
            # Warming up does not count against the code, none of which has run yet.
            self.process.stdout.readline()
            timer.start()
            try:
                with contextlib.suppress(BrokenPipeError, ValueError, RecursionError):
                    return self.converse(code)
                # Whatever it did, it is over. If a limit ended it, this raises.
                self.process.kill()
                self.process.wait()
            except lockgate.LimitExceeded as error:
                return {"error": str(error)}
            finally:
                timer.cancel()
        return {"error": f"it took over {seconds:g} seconds" if is_late.is_set() else "it crashed"}

    def converse(self, code: str) -> dict[str, str]:
        """The code can write these messages itself, so their size and shape are checked."""
        reply: object = code
        while True:
            self.process.stdin.write(json.dumps(reply) + "\n")
            match json.loads(self.process.stdout.readline(MAX_MESSAGE)):
                case ["table", str(name)]:
                    reply = TABLES.get(name)
                case ["output" | "error" as kind, str(text)]:
                    return {kind: text}
                case _:
                    raise ValueError("not a message")


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the pandas code that is posted to it.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--memory", default="512MiB")
    options = parser.parse_args()
    policy = lockgate.Policy(
        exec={sys.prefix, sys.base_prefix},
        read=[WORKER],
        child_env={"OPENBLAS_NUM_THREADS": "1"},
        limits={"total_memory": options.memory, "total_processes": 32},
    )
    warm = [Interpreter(policy)]

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or int(length) > MAX_MESSAGE:
                return self.send_error(400, "The body must be at most 1 MiB of code")
            code = self.rfile.read(int(length)).decode(errors="replace")
            warm.append(Interpreter(policy))
            body = json.dumps(warm.pop(0).execute(code, options.seconds)).encode() + b"\n"
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", options.port), Handler) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
