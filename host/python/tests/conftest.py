"""Gives each test a folder of its own, and all of them one code cache."""

import os
from pathlib import Path

import pytest
from support import TARGET

os.environ["CARGO_TARGET_DIR"] = str(TARGET)


@pytest.fixture(autouse=True, scope="session")
def code_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working directory, which has `data/a.txt` and `secret`."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.txt").write_text("to be or not to be \n")
    Path("secret").write_text("canary")
    return tmp_path
