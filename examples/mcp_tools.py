"""An agent that uses the tools of an MCP server. It plays a script, so it needs no model key.

    pip install "mcp>=2.4,<3"
    python examples/mcp_tools.py

The server is this same file, started with the argument `server`.
"""

import asyncio
import sys


def serve() -> None:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server = MCPServer("weather", log_level="WARNING")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def forecast(city: str) -> dict[str, int]:
        """Tomorrow's temperature in a city."""
        if city != "Oslo":
            raise ToolError(f"There is no station in {city}")
        return {"celsius": 14}

    server.run()


async def main() -> None:
    from wakeline import Agent, DeterministicDriver, MCPTools, Reply, Role

    weather = MCPTools(command=[sys.executable, __file__, "server"], prefix="weather_")
    script = [
        Reply(calls=[("weather_forecast", {"city": "Atlantis"})]),
        Reply(calls=[("weather_forecast", {"city": "Oslo"})]),
        Reply("Go to Oslo, and take a jacket."),
    ]
    agent = Agent(tools=[weather], driver=DeterministicDriver.playing(script))
    answer = await agent.call("Where shall I go tomorrow?")
    for message in agent.messages:
        if message.role is Role.TOOL:
            print(message.text)
    print(answer.text)


if __name__ == "__main__":
    if sys.argv[1:] == ["server"]:
        serve()
    else:
        asyncio.run(main())
