"""Finds a `mongod` to run, installing conda-forge's build into the user's cache on first use."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from wakeline.errors import SetupError
from wakeline.storage.file_lock import open_held

SERIES = "8.0"


def find_mongod() -> Path:
    """Return the path of the cached `mongod`, installing it if it is missing.

    If the installation fails, return a `mongod` from PATH, or else raise `SetupError`.
    """
    prefix = cache_dir() / f"mongodb-{SERIES}"
    binary = prefix / "bin" / "mongod"
    try:
        if not binary.exists():
            _install(prefix)
    except OSError as error:
        on_path = shutil.which("mongod")
        if on_path is None:
            raise SetupError(
                f"Could not install MongoDB {SERIES} into {prefix.parent}: {error}. Check the network and that folder "
                "(WAKELINE_CACHE_DIR names another), put a mongod on PATH, or pass --mongo-url to use your own MongoDB."
            ) from error
        print(f"Could not install MongoDB {SERIES} ({error}). Using {on_path}.", file=sys.stderr)
        return Path(on_path).absolute()
    return binary


def cache_dir() -> Path:
    """Return the folder in which Wakeline keeps its downloads."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "wakeline"
    return Path(os.path.expanduser(os.environ.get("WAKELINE_CACHE_DIR") or default)).absolute()


def _install(prefix: Path) -> None:
    """Install MongoDB into `prefix`, unless another process does so first. Raise `OSError` on failure."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open_held(prefix.parent / "install.lock") as lock:
        if (prefix / "bin" / "mongod").exists():
            return
        print(f"Installing MongoDB {SERIES} into {prefix.parent} (about 110 MB, only this once).", file=sys.stderr)
        # A child process can be interrupted at once, and has its own event loop. If it outlives us, it keeps the lock.
        program = f"import sys, {__name__} as module; module._install_in_child(sys.argv[1])"
        child = subprocess.run(
            [sys.executable, "-P", "-c", program, prefix], stdout=subprocess.PIPE, text=True, pass_fds=[lock.fileno()]
        )
        if not (prefix / "bin" / "mongod").exists():
            raise OSError(" ".join(child.stdout.split()) or f"the installer ended with status {child.returncode}")


def _install_in_child(target: str) -> None:
    """Download MongoDB to a staging folder, and rename that to `target`. Print any error for the parent to read."""
    prefix = Path(target)
    staging = prefix.with_name(f"{prefix.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        asyncio.run(_download(staging, prefix))
        shutil.rmtree(prefix, ignore_errors=True)
        # The prefix appears whole or not at all.
        (staging / "prefix").rename(prefix)
    except (Exception, KeyboardInterrupt) as error:  # rattler's errors have no common base
        print(error)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


async def _download(staging: Path, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [f"mongodb {SERIES}.*"],
        gateway=rattler.Gateway(cache_dir=staging / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, staging / "prefix", cache_dir=staging / "packages", alternative_target_prefix=prefix)
