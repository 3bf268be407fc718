"""`wakeline init`: writes a starter app from the templates in `starter/`."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from wakeline.errors import SetupError

_TEMPLATES = Path(__file__).with_name("starter")
_CODE = ("app.py", "test_app.py")
_NEXT = [
    ("python -m unittest", "run its test, which needs no model"),
    ("cp -n .env.example .env", "then put your model's key in .env"),
    ("wakeline chat app.py", "talk to it"),
    ("wakeline serve app.py --reload", "serve it, and restart on each edit"),
]


def write_starter(folder: Path, say: Callable[[str], None]) -> None:
    """Write the starter app into a folder, and say which commands to run next. No file is overwritten.

    Raise `SetupError` if the folder cannot be written, or already has an `app.py` or a `test_app.py`.
    """
    for name in _CODE:  # The app and its test only work as a pair, so write both or neither.
        if os.path.lexists(folder / name):
            raise SetupError(f"{folder / name} exists, so nothing was written. Name a new folder: wakeline init my-app")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*_CODE, ".env.example", ".gitignore"):
            try:
                with (folder / name).open("xb") as file:
                    file.write((_TEMPLATES / f"{name.lstrip('.')}.template").read_bytes())
                say(f"Wrote {folder / name}")
            except FileExistsError:
                advice = ". Make sure that it lists .env" if name == ".gitignore" else ""
                say(f"Kept your {folder / name}{advice}")
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}. Name another folder") from None
    say("\nNext:")
    if not folder.samefile("."):
        say(f"  cd {shlex.quote(str(folder))}")
    for command, why in _NEXT:
        say(f"  {command:32}# {why}")
