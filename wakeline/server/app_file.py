"""Finding the user's app."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from wakeline.errors import SetupError, WakelineError
from wakeline.runtime.declaration import Declaration

DEMO = "wakeline.demo:app"


def load_app(target: str) -> Declaration:
    """The app in `file.py`, `file.py:name`, `module` or `module:name`. Raises `SetupError`."""
    source, name, is_file = _parts(target)
    try:
        module = _run_file(Path(source).resolve()) if is_file else _import(source)
    except (Exception, SystemExit) as error:
        raise SetupError(_explained(source, error)) from None
    apps = {key: value for key, value in vars(module).items() if isinstance(value, Declaration)}
    if app := apps.get(name or (next(iter(apps)) if len(apps) == 1 else "app")):
        return app
    if apps:
        raise SetupError(f"{source} has the apps {', '.join(apps)}. Name one, as in {source}:{next(iter(apps))}")
    raise SetupError(f"{source} has no App. Add one: app = App(entities=[...], agents=[...])")


def folders_of(target: str) -> list[Path]:
    """Where an app's code is, found without running any of it. Raises `SetupError`."""
    source, _, is_file = _parts(target)
    if is_file:
        return [Path(source).resolve().parent]
    sys.path.insert(0, str(Path.cwd()))
    top = source.partition(".")[0]
    if not (spec := top and importlib.util.find_spec(top)):
        raise SetupError(f"There is no module {source}. Give your app as file.py or module:name")
    folders = [Path(each) for each in spec.submodule_search_locations or ()] or [
        Path(spec.origin or ".").resolve().parent
    ]
    return [Path.cwd(), *(folder for folder in folders if not folder.is_relative_to(Path.cwd()))]


def _parts(target: str) -> tuple[str, str, bool]:
    source, _, name = (
        target.rpartition(":") if target.rpartition(":")[2].isidentifier() and ":" in target else (target, "", "")
    )
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise SetupError(f"There is no file {source}. Give the path of the Python file that makes your App")
    return source, name, is_file


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"wakeline_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise SetupError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explained(source: str, error: BaseException) -> str:
    """One line with the cause, and the last place in the user's own code that led to it."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    ours = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    if isinstance(error, ModuleNotFoundError) and not frames:
        return f"There is no module {source}. Give your app as file.py or module:name"
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else source
    return f"{where}: {error if isinstance(error, WakelineError) else f'{type(error).__name__}: {error}'}"
