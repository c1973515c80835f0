"""Run WebAssembly components and native programs, with nothing reachable that was not granted.

A `Policy` says what is granted. Under one, a `Sandbox` runs native programs, a `Plugin` calls a
component's exports, and `run` runs a WebAssembly program on a team of workers.
"""

from subprocess import DEVNULL, PIPE, STDOUT

from ._errors import (
    CalledProcessError,
    Denied,
    Error,
    GuestError,
    LimitExceeded,
    LoadError,
    PluginError,
    PolicyError,
    ProgramNotFound,
    TimeoutExpired,
)
from ._hooks import Always, Once
from ._native import VERSION as __version__
from ._plugin import Plugin, Variant, load_plugin_async
from ._policy import Decision, Policy, Request, Trace
from ._process import AsyncProcess, Process
from ._run import CompletedRun, run, run_async
from ._sandbox import Sandbox

__all__ = [
    "DEVNULL",
    "PIPE",
    "STDOUT",
    "Always",
    "AsyncProcess",
    "CalledProcessError",
    "CompletedRun",
    "Decision",
    "Denied",
    "Error",
    "GuestError",
    "LimitExceeded",
    "LoadError",
    "Once",
    "Plugin",
    "PluginError",
    "Policy",
    "PolicyError",
    "Process",
    "ProgramNotFound",
    "Request",
    "Sandbox",
    "TimeoutExpired",
    "Trace",
    "Variant",
    "__version__",
    "load_plugin_async",
    "run",
    "run_async",
]
