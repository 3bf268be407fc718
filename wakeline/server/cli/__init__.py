"""The `wakeline` command line, whose entry point is `main`.

Start reading at `commands.py`, which declares every command and its flags. The other modules do the commands' work.
"""

from wakeline.server.cli.commands import main

__all__ = ["main"]
