"""The terminal input and output of `wakeline chat`.

Text from users, models and tools is shown literally, and never interpreted as markup or escape sequences.
"""

import json
import re
import sys
from contextlib import suppress
from typing import Any

from rich.console import Console

# Control characters other than tab and newline, characters that reorder text, and halves of a surrogate pair.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_CHARACTERS = 300


def _json(value: Any, whole: bool = False) -> str:
    """Return a value as JSON. Long text is cut short unless `whole` is set."""
    text = json.dumps(value, ensure_ascii=False)
    if whole or len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[:_MAX_CHARACTERS]}... ({len(text):,} characters)"


class Screen:
    """The chat's standard input and output, which may be a terminal or pipes."""

    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._mid_line = False
        self.interactive = sys.stdin.isatty()
        for stream in (sys.stdin, sys.stdout):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
        if self.interactive:
            with suppress(ImportError):
                import readline  # noqa: F401  It gives input() its editing keys and history.

    def ask(self, prompt: str) -> str | None:
        """Prompt for a line of input and return it, or return None at the end of input. Piped input is echoed."""
        self.end_line()
        try:
            line = input(prompt if self.interactive else "")
        except EOFError:
            self._mid_line = self.interactive
            self.end_line()
            return None
        except KeyboardInterrupt:
            self._mid_line = self.interactive
            raise
        if not self.interactive:
            self.say(prompt + line.strip(), "bold")
        return line.strip()

    def write(self, text: str, style: str | None = None) -> None:
        """Add text to the current line, with unsafe characters escaped."""
        safe = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
        self._console.out(safe, style=style, end="")
        if text:
            self._mid_line = not text.endswith("\n")

    def say(self, text: str, style: str | None = None) -> None:
        """Show text on a line of its own."""
        self.end_line()
        self.write(text + "\n", style)

    def end_line(self) -> None:
        """End the current line, unless the cursor is at the start of a line already."""
        if self._mid_line:
            self.write("\n")

    def call(self, tool: str, arguments: Any, *, whole: bool = False) -> None:
        """Show a tool call."""
        self._detail(f"* {tool} {_json(arguments, whole)}", "cyan")

    def outcome(self, execution: dict[str, Any], *, with_changes: bool) -> None:
        """Show how a tool call ended: its error, or else its diff, or else its result."""
        if execution["status"] != "SUCCEEDED":
            self._detail(f"  {execution['tool']} {execution['status'].lower()}: {execution['error']}", "red")
        elif execution["commit"] and with_changes:
            self.changes(execution["commit"]["changes"])
        elif execution["commit"] or execution["result"] is None:
            self._detail(f"  {execution['tool']}: done", "dim")
        else:
            self._detail(f"  {execution['tool']}: {_json(execution['result'])}", "dim")

    def changes(self, changes: list[dict[str, Any]], *, whole: bool = False) -> None:
        """Show a diff. Long values are cut short unless `whole` is set."""
        for change in changes:
            root = change["lineage"]["root"]
            where = " ".join(filter(None, [root["type"], root["key"], change["path"]]))
            if change["kind"] == "MOVED":
                self._detail(f"  ~ {where}: moved from {change['fromPath']}", "yellow")
            if change["kind"] in ("REMOVED", "MODIFIED"):
                self._detail(f"  - {where}: {_json(change['before'], whole)}", "red")
            if change["kind"] in ("ADDED", "MODIFIED"):
                self._detail(f"  + {where}: {_json(change['after'], whole)}", "green")

    def _detail(self, text: str, style: str) -> None:
        self.say("  " + text.replace("\n", "\\n"), style)  # A key with a newline must not pass for a line of a diff.
