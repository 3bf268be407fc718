"""`agent.versioning`: the versions of an agent's message list."""

from dataclasses import dataclass
from typing import Any

from wakeline.agents.env.env import AgentEnv
from wakeline.errors import NotFound
from wakeline.threads.fold.history import History


@dataclass(frozen=True, slots=True)
class HistoryVersion:
    """An agent's messages as they were after one change. Version 0 is the empty list."""

    number: int
    messages: History


class Versioning:
    """The versions of an agent's messages. Every change to the messages adds a version.

    Entities have a history of their own: see `agent.revert`.
    """

    def __init__(self, env: AgentEnv[Any]) -> None:
        self._env = env

    @property
    def versions(self) -> list[HistoryVersion]:
        """Every version of the messages, oldest first."""
        return [HistoryVersion(number, messages) for number, messages in enumerate(self._env.writer.versions)]

    @property
    def current(self) -> HistoryVersion:
        """The latest version of the messages."""
        versions = self._env.writer.versions
        return HistoryVersion(len(versions) - 1, versions[-1])

    def revert_to(self, version: HistoryVersion | int) -> None:
        """Restore the messages of an earlier version. This adds a new version, so nothing is lost."""
        writer = self._env.writer
        if isinstance(version, HistoryVersion):
            writer.restore(version.messages)
            return
        versions = writer.versions
        if version not in range(len(versions)):
            raise NotFound(f"There is no version {version!r}. The versions are 0 to {len(versions) - 1}")
        writer.restore(versions[version])
