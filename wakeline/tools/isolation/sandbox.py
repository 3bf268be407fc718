"""The bubblewrap command line.

A sandbox starts empty and is shown programs and code. The app's folder is never shown, only the modules that were
imported from it, so there is no list of secrets to keep complete.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from wakeline.errors import SetupError

SCRATCH = "/scratch"
SCRATCH_BYTES = 256 * 2**20
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/etc/localtime", "/etc/alternatives")


def _installation() -> list[Path]:
    """Parts of each prefix, not the whole: apps live in /usr/src, and `python -m venv .` makes a project a prefix."""
    prefixes = ["/usr", "/usr/local", sys.base_prefix, os.path.realpath(sys.base_prefix), sys.prefix]
    paths = [Path("/", part) for part in (*_PROGRAMS, *_SYSTEM_FILES)]
    paths += [Path(prefix, part) for prefix in prefixes for part in (*_PROGRAMS, "share", "pyvenv.cfg")]
    paths += [Path(each).absolute() for each in sys.path if Path(each).name in ("site-packages", "dist-packages")]
    return [path for path in dict.fromkeys([*paths, Path(__file__).parents[2]]) if path.exists()]


def _code() -> Iterator[str]:
    """The files of the imported modules, and the links that lead to the interpreter."""
    for module in list(sys.modules.values()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            yield os.path.abspath(file)
    link = sys.executable
    while os.path.islink(link):
        yield (link := os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link))))


def sandboxed(command: list[str]) -> list[str]:
    """A command that runs this one in a sandbox. Raises `SetupError`."""
    program = shutil.which("bwrap")
    if program is None:
        raise SetupError("bubblewrap is not installed. On Linux, install it (apt install bubblewrap)")
    shown = [*map(str, _installation())]
    folders = tuple(f"{path}/" for path in shown)
    shown += sorted({file for file in _code() if not file.startswith(folders) and os.path.isfile(file)})
    return [
        *[program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"],
        *(["--size", str(SCRATCH_BYTES)] if _limits_size(program) else []),
        *["--tmpfs", SCRATCH, "--chdir", SCRATCH, "--setenv", "HOME", SCRATCH, "--setenv", "TMPDIR", SCRATCH],
        *(word for path in shown for word in ("--ro-bind", path, path)),
        *["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/", "--", *command],
    ]


@cache
def _limits_size(program: str) -> bool:
    return b"--size" in subprocess.run([program, "--help"], capture_output=True).stdout


def require_sandbox(name: str) -> None:
    """Raise `SetupError` unless this machine can run a tool in a sandbox."""
    try:
        _try_sandbox(shutil.which("bwrap"))
    except SetupError as error:
        raise SetupError(f'{name} needs a sandbox, but {error}, or give the tool isolation="process"') from None
    if os.path.isfile(".env"):
        require_unseen(Path(".env"))


@cache
def _try_sandbox(_program: str | None) -> None:
    tried = subprocess.run(sandboxed([sys.executable, "-I", "-c", ""]), stdin=subprocess.DEVNULL, capture_output=True)
    if tried.returncode:
        raise SetupError(
            f"bubblewrap cannot make one here ({tried.stderr.decode(errors='replace').strip()[-300:]}). "
            "Allow it to create user namespaces, which containers and AppArmor often forbid"
        )


def require_unseen(private: Path) -> None:
    """Raise `SetupError` if a path lies among the programs and libraries that sandboxes are shown."""
    for folder in _installation():
        if private.resolve().is_relative_to(folder.resolve()):
            raise SetupError(f"Sandboxed tools can read {folder}, which holds {private.resolve()}. Move it elsewhere")
