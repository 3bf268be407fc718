"""Loads the user's app from a command's APP argument, which is `file.py`, `file.py:name`, `module` or `module:name`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from wakeline.errors import SetupError, WakelineError
from wakeline.runtime.app_definition import AppDefinition

DEMO = "wakeline.demo:app"


def load_app(target: str) -> AppDefinition:
    """Run the file or module that `target` names, and return its app. Raise `SetupError` if that fails.

    If the target has no `:name`, the result is the module's only app, or else the app called `app`.
    """
    source, name, is_file = _parse_target(target)
    try:
        module = _run_file(Path(source).resolve()) if is_file else _import(source)
    except (Exception, SystemExit) as error:
        raise SetupError(_describe_failure(source, error)) from None
    apps = {key: value for key, value in vars(module).items() if isinstance(value, AppDefinition)}
    if not apps:
        raise SetupError(f"{source} has no App. Add one: app = App(entities=[...], agents=[...])")
    names = list(apps)
    if not name:
        name = names[0] if len(names) == 1 else "app"
    if name not in apps:
        raise SetupError(f"{source} has the apps {', '.join(names)}. Name one, as in {source}:{names[0]}")
    return apps[name]


def folders_of(target: str) -> list[Path]:
    """Return the folders that hold an app's code, without running the app. Raise `SetupError` if it is not found."""
    source, _, is_file = _parse_target(target)
    if is_file:
        return [Path(source).resolve().parent]
    sys.path.insert(0, str(Path.cwd()))
    top_package = source.partition(".")[0]  # Looking up a dotted name would import its parents.
    spec = importlib.util.find_spec(top_package) if top_package else None
    if spec is None:
        raise SetupError(f"There is no module {source}. Give your app as file.py or module:name")
    folders = [Path(location) for location in spec.submodule_search_locations or ()]
    if not folders:  # A single module, not a package.
        folders = [Path(spec.origin or ".").resolve().parent]
    return [Path.cwd(), *(folder for folder in folders if not folder.is_relative_to(Path.cwd()))]


def _parse_target(target: str) -> tuple[str, str, bool]:
    """Return a target's file or module, the app's name ("" if none is given), and whether the first is a file."""
    source, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        source, name = target, ""
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise SetupError(f"There is no file {source}. Give the path of the Python file that makes your App")
    return source, name, is_file


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem
    if name in sys.modules:  # A file such as json.py must not replace a module that is in use.
        name = f"wakeline_app_{name}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise SetupError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe_failure(source: str, error: BaseException) -> str:
    """Say why an app did not load, naming the last line of the user's own code in the traceback."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    libraries = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    if isinstance(error, ModuleNotFoundError) and not frames:
        return f"There is no module {source}. Give your app as file.py or module:name"
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else source
    if isinstance(error, WakelineError):
        return f"{where}: {error}"
    return f"{where}: {type(error).__name__}: {error}"
