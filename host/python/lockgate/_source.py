"""A guest's code, and the program that compiles it."""

import functools
import os
import pathlib
import sysconfig

from ._errors import LoadError
from ._policy import Path


class Source:
    """What the native half needs to load a guest."""

    def __init__(self, code: Path | bytes, max_compile_memory: int | None) -> None:
        self.code = bytes(code) if isinstance(code, bytes | bytearray) else os.fspath(code)
        self.name = self.code if isinstance(self.code, str) else "guest.wasm"
        self.compiler = find_command()
        self.max_compile_memory = max_compile_memory


@functools.cache
def find_command() -> pathlib.Path:
    """The command that was installed with this package. What it compiles is trusted, so PATH is not."""
    site = pathlib.Path(__file__).parent.parent
    if site.name in ("site-packages", "dist-packages"):
        folders = [site.parent.parent.parent / "bin"]
    else:
        # Where `pip install --target` puts it. An editable install has only the default place.
        folders = [site / "bin"]
    folders.append(pathlib.Path(sysconfig.get_path("scripts")))
    for folder in folders:
        if (folder / "lockgate").is_file():
            return folder / "lockgate"
    raise LoadError(f"the lockgate command is not in {folders[0]}, so install the package again")
