"""Builds the bubblewrap command line that puts a worker in a sandbox.

A sandbox starts with no files, and only programs and code are mounted in it. The app's folder is never mounted, only
the modules that were imported from it, so there is no list of secret files to keep complete.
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


def _installed_paths() -> list[Path]:
    """Return the paths of the installed programs and libraries, Python and Wakeline included, that a sandbox can read.

    Only parts of each prefix are listed, because apps live in /usr/src and `python -m venv .` makes a project a prefix.
    """
    prefixes = ["/usr", "/usr/local", sys.base_prefix, os.path.realpath(sys.base_prefix), sys.prefix]
    paths = [Path("/", part) for part in (*_PROGRAMS, *_SYSTEM_FILES)]
    paths += [Path(prefix, part) for prefix in prefixes for part in (*_PROGRAMS, "share", "pyvenv.cfg")]
    paths += [Path(each).absolute() for each in sys.path if Path(each).name in ("site-packages", "dist-packages")]
    paths.append(Path(__file__).parents[2])
    return [path for path in dict.fromkeys(paths) if path.exists()]


def _code_files() -> Iterator[str]:
    """Yield the files of the imported modules, and each file in the chain of links that leads to the interpreter."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            yield os.path.abspath(file)
    link = sys.executable
    while os.path.islink(link):
        link = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        yield link


def sandboxed(command: list[str]) -> list[str]:
    """Return a command line that runs `command` in a sandbox. Raise `SetupError` if bubblewrap is not installed."""
    program = shutil.which("bwrap")
    if program is None:
        raise SetupError("bubblewrap is not installed. On Linux, install it (apt install bubblewrap)")
    readable = [str(path) for path in _installed_paths()]
    folders = tuple(f"{path}/" for path in readable)
    readable += sorted({file for file in _code_files() if not file.startswith(folders) and os.path.isfile(file)})
    words = [program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
    if _has_size_option(program):
        words += ["--size", str(SCRATCH_BYTES)]  # It limits the `--tmpfs` that follows.
    words += ["--tmpfs", SCRATCH, "--chdir", SCRATCH, "--setenv", "HOME", SCRATCH, "--setenv", "TMPDIR", SCRATCH]
    for path in readable:
        words += ["--ro-bind", path, path]
    words += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]
    return [*words, "--", *command]


@cache
def _has_size_option(program: str) -> bool:
    """Return whether this bubblewrap is new enough to limit the size of the scratch folder."""
    return b"--size" in subprocess.run([program, "--help"], capture_output=True).stdout


def require_sandbox(name: str) -> None:
    """Raise `SetupError` if the tool `name` cannot be sandboxed here, or if a sandbox could read the `.env` file."""
    try:
        _try_sandbox(shutil.which("bwrap"))
    except SetupError as error:
        raise SetupError(f'{name} needs a sandbox, but {error}, or give the tool isolation="process"') from None
    if os.path.isfile(".env"):
        require_hidden_from_sandbox(Path(".env"))


@cache
def _try_sandbox(_program: str | None) -> None:
    """Start Python in a sandbox, and raise `SetupError` if that fails. The argument serves only as the cache's key."""
    trial = subprocess.run(sandboxed([sys.executable, "-I", "-c", ""]), stdin=subprocess.DEVNULL, capture_output=True)
    if trial.returncode:
        raise SetupError(
            f"bubblewrap cannot make one here ({trial.stderr.decode(errors='replace').strip()[-300:]}). "
            "Allow it to create user namespaces, which containers and AppArmor often forbid"
        )


def require_hidden_from_sandbox(private: Path) -> None:
    """Raise `SetupError` if a private path lies among the programs and libraries that sandboxed tools can read."""
    for folder in _installed_paths():
        if private.resolve().is_relative_to(folder.resolve()):
            raise SetupError(f"Sandboxed tools can read {folder}, which holds {private.resolve()}. Move it elsewhere")
