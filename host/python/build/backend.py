"""Builds the package with maturin, which by itself puts a module or a command in a wheel, not both."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = Mapping[str, Any] | None

# Maturin wants this folder for every step. An installer puts what is in it on the PATH.
SCRIPTS = Path(__file__).parent / "data" / "scripts"
shutil.rmtree(SCRIPTS, ignore_errors=True)
SCRIPTS.mkdir(parents=True)


def stage_command(settings: Settings) -> None:
    """Build the command with the module's features, so that Wasmtime is compiled only once."""
    if not shutil.which("cargo"):
        raise SystemExit("Building Lockgate from source needs Rust 1.95 or later.")
    command = ["cargo", "build", "--release", "--locked", "--bin=lockgate"]
    command += ["--package=lockgate", "--package=lockgate-python"]
    command += [it for it in maturin.get_maturin_pep517_args(settings) if "--features=" in it]
    command += ["--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    [executable] = filter(None, (json.loads(line).get("executable") for line in messages))
    shutil.copy(executable, SCRIPTS)


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    stage_command(config_settings)
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    stage_command(config_settings)
    return maturin.build_editable(wheel_directory, config_settings, metadata_directory)
