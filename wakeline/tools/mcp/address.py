"""The address of an MCP server: a command to start, or a URL to call."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from wakeline.errors import DefinitionError


@dataclass(frozen=True, slots=True, repr=False)
class ServerAddress:
    """The settings for connecting to an MCP server: `command` with `env` and `cwd`, or `url` with `headers`."""

    command: list[str]
    env: dict[str, str]
    cwd: str | os.PathLike[str] | None
    url: str | None
    headers: dict[str, str]
    connect_timeout: float

    def __repr__(self) -> str:
        """Name the server for logs and error messages, without its credentials."""
        # Credentials tend to be in a URL's path or query, and in a command's later arguments.
        if self.url:
            return f"MCP server at {urlsplit(self.url).netloc.rpartition('@')[2]}"
        shown = re.split(r" --| \S*[:=]", " ".join(self.command[:3]))[0]
        return f"MCP server `{shown}`"

    def check(self) -> None:
        """Raise `DefinitionError` unless the address has either a command or a URL, with only that one's settings."""
        if bool(self.command) == bool(self.url):
            raise DefinitionError('MCPTools takes either command="python server.py" or url="https://example.com/mcp"')
        if self.url and not re.match(r"https?://[^/]", self.url):
            raise DefinitionError("MCPTools: url must start with http:// or https://")
        if (self.command and self.headers) or (self.url and (self.env or self.cwd)):
            raise DefinitionError("MCPTools: env and cwd go with a command, and headers with a url")
        for name, value in (self.env | self.headers).items():
            if not isinstance(value, str):
                raise DefinitionError(f"MCPTools: the value of {name} must be text, not {type(value).__name__}")
