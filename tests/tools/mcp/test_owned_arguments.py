"""An MCP server is sent no child that its caller may not see."""

import sys

from tests.access.test_owned_children import Payroll, Slip, anns
from tests.tools.mcp import mcp_server
from wakeline import App, EntityRegistry, MCPTools, MemoryStore, Principal

INVOKE = """mutation($arguments: JSON!) {
  toolInvoke(name: "echo", arguments: $arguments) { toolExecution { result } } }"""


async def test_references_bring_only_the_callers_children():
    store = MemoryStore()
    payroll = Payroll(month="May", slips=[anns(), Slip(employee="ben")], best=anns(), pair=(anns(), "x"))
    await EntityRegistry(store, [Payroll]).register(payroll)
    arguments = {name: f"@{payroll.lineage_id}.{name}" for name in ("slips", "best", "pair")}
    arguments["whole"] = f"@{payroll.lineage_id}"
    server = MCPTools(command=[sys.executable, mcp_server.__file__])
    async with App(entities=[Payroll], tools=[server]).open(store=store) as app:
        ben = Principal("ben", "default", {"tools:invoke"})
        answer = await app.execute(INVOKE, {"arguments": arguments}, principal=ben)
    sent = answer.data["toolInvoke"]["toolExecution"]["result"]
    shown = {"slips": [{"employee": "ben", "cents": 0, "lines": []}], "best": None, "pair": [None, "x"]}
    assert sent.pop("whole").items() >= shown.items()
    assert sent == shown
