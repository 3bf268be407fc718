"""Where a tool is defined, so that another process can find it."""

import ast
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from wakeline.errors import DefinitionError

IN_WORKER = "WAKELINE_TOOL_WORKER"
"""An environment variable that is set in workers."""
_SCRIPT = "__wakeline_main__"
_GUARD = 'if __name__ == "__main__":'


@dataclass(frozen=True, slots=True)
class Source:
    """A module that holds tools."""

    module: str
    file: str
    package: str

    def load(self) -> ModuleType:
        """Import it here. A script gets another name, which keeps the work under its guard from running."""
        if self.package and self.module != "__main__":
            return importlib.import_module(self.module)
        name = _SCRIPT if self.module == "__main__" else self.module
        name = f"{self.package}.{name}" if self.package else name
        spec = importlib.util.spec_from_loader(name, importlib.machinery.SourceFileLoader(name, self.file))
        assert spec and spec.loader
        module = sys.modules[name] = sys.modules[self.module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def function_in(module: ModuleType, qualname: str) -> Any:
    """The function that a module has under a name, as a tool or plain. None if there is none."""
    found: Any = module
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found if inspect.isfunction(found) else getattr(found, "function", None)


def source_of(name: str, function: Callable[..., Any]) -> Source:
    """The module of a tool's function. Raises `DefinitionError` if another process could not load the function."""
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        raise DefinitionError(
            f"{name} is isolated, and another process cannot load a lambda, closure or bound method. "
            'Define it with def at the top level of a module, and pass it values with Context("key")'
        )
    module = sys.modules.get(function.__module__)
    file = getattr(module, "__file__", None)
    if not (module and file and os.path.isfile(file)):
        raise DefinitionError(
            f"{name} is isolated, and another process cannot load code from a prompt or notebook. "
            "Move it to a .py file, and import it"
        )
    if function.__module__ == "__main__":
        _check_script(name, Path(file), inspect.unwrap(function).__code__.co_firstlineno)
    return Source(function.__module__, os.path.abspath(file), module.__package__ or "")


def _check_script(name: str, script: Path, line: int) -> None:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    branches = (each for each in ast.parse(script.read_bytes()).body if isinstance(each, ast.If))
    guards = [each for each in branches if ast.unparse(each.test).startswith(tests)]
    why = f"{name} is isolated, so another process imports {script.name}"
    if not guards:
        raise DefinitionError(f"{why}, and would do the script's work again. Put that work under {_GUARD}")
    if any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards):
        raise DefinitionError(f"{why}, and skips what is under {_GUARD} Define the tool above that line")
