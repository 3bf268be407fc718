"""`CallableRegistry`: tools by name."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from wakeline.errors import DefinitionError, NotFound
from wakeline.records.executions import ToolExecution
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.storage.memory import MemoryStore
from wakeline.tools.arguments import as_given
from wakeline.tools.calling import INJECTED, CallSite
from wakeline.tools.invoking import invoke
from wakeline.tools.tool import Options, Tool, tool


class CallableRegistry(Mapping[str, Tool[..., Any]]):
    """Tools with their schemas. `execute` works on the given `EntityRegistry`, or on one in memory."""

    def __init__(self, tools: Iterable[Callable[..., Any]] = (), *, entities: EntityRegistry | None = None) -> None:
        self.entities = entities or EntityRegistry(MemoryStore())
        self._tools: dict[str, Tool[..., Any]] = {}
        for each in map(tool, tools):
            self.register(each.name, each)

    def register(self, name: str, function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool[..., Any]:
        """Add a function or tool under a name, with the options of `@tool`. Raises `DefinitionError`."""
        if not (isinstance(function, Tool) and function.name == name):
            options["name"] = name
        added = tool(function, **options)
        if self._tools.get(name, added) is not added:
            raise DefinitionError(f'Two tools are named {name}. Rename one, or give it @tool(name="...")')
        if added.isolated:
            added.isolated.check_runnable()
        for cls in added.entity_types():
            view_of(self.entities).catalog.add(cls)
        self._tools[name] = added
        return added

    def copy(self) -> "CallableRegistry":
        """The same tools, in a registry that can be added to apart from this one."""
        other = copy.copy(self)
        other._tools = dict(self._tools)
        return other

    def named(self, name: str) -> Tool[..., Any]:
        """The tool with this name. Raises `NotFound` with the names that there are."""
        if name not in self._tools:
            raise NotFound(f"There is no tool {name[:100]!r}. The tools are: {', '.join(self._tools) or 'none'}")
        return self._tools[name]

    async def execute(self, name: str, /, **arguments: Any) -> ToolExecution:
        """Call a tool as a model would. A call that fails does not raise: see the answer's `status` and `error`."""
        called, view = self.named(name), view_of(self.entities)
        called.contract.signature.check(INJECTED)
        return await invoke(called, await as_given(arguments, view), CallSite(view))

    def __getitem__(self, name: str) -> Tool[..., Any]:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
