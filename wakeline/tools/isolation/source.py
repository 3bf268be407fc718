"""Locates the module that defines a tool, so that a worker process can import it."""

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
"""The name of an environment variable that is set only in workers."""
_SCRIPT = "__wakeline_main__"
_GUARD = 'if __name__ == "__main__":'


@dataclass(frozen=True, slots=True)
class Source:
    """The name and location of a module that defines isolated tools."""

    module: str
    file: str
    package: str

    def load(self) -> ModuleType:
        """Import the module in this process. A script gets another name, so that its `__main__` block does not run."""
        is_script = self.module == "__main__"
        if self.package and not is_script:
            return importlib.import_module(self.module)
        name = _SCRIPT if is_script else self.module
        if self.package:
            name = f"{self.package}.{name}"
        spec = importlib.util.spec_from_loader(name, importlib.machinery.SourceFileLoader(name, self.file))
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        sys.modules[self.module] = module  # The server's pickles name classes by the module's original name.
        spec.loader.exec_module(module)
        return module


def function_in(module: ModuleType, qualname: str) -> Any:
    """Return the function that a module defines under a dotted name, unwrapping a `Tool`, or else None."""
    found: Any = module
    for name in qualname.split("."):
        found = getattr(found, name, None)
    if inspect.isfunction(found):
        return found
    return getattr(found, "function", None)


def source_of(name: str, function: Callable[..., Any]) -> Source:
    """Return the module of a tool's function. Raise `DefinitionError` if a worker could not import the function."""
    if not inspect.isfunction(function) or "<" in function.__qualname__:  # As in `<lambda>` and `<locals>`.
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
    """Raise `DefinitionError` unless a script has a `__main__` block, and the tool at `line` is outside that block."""
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    statements = ast.parse(script.read_bytes()).body
    guards = [each for each in statements if isinstance(each, ast.If) and ast.unparse(each.test).startswith(tests)]
    why = f"{name} is isolated, so another process imports {script.name}"
    if not guards:
        raise DefinitionError(f"{why}, and would do the script's work again. Put that work under {_GUARD}")
    if any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards):
        raise DefinitionError(f"{why}, and skips what is under {_GUARD} Define the tool above that line")
