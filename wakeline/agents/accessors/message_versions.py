"""Versions of an agent's message list."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wakeline.errors import NotFound
from wakeline.threads.fold.history import History

if TYPE_CHECKING:
    from wakeline.agents.env.env import AgentEnv


@dataclass(frozen=True, slots=True)
class HistoryVersion:
    """The messages after one change to them. Version 0 has none."""

    number: int
    messages: History


class Versioning:
    """Each change to the messages makes a version. Entities have a history of their own: see `agent.revert`."""

    def __init__(self, env: "AgentEnv") -> None:
        self._env = env

    @property
    def versions(self) -> list[HistoryVersion]:
        """Oldest first."""
        return [HistoryVersion(*each) for each in enumerate(self._env.writer.versions)]

    @property
    def current(self) -> HistoryVersion:
        """The latest."""
        versions = self._env.writer.versions
        return HistoryVersion(len(versions) - 1, versions[-1])

    def revert_to(self, version: HistoryVersion | int) -> None:
        """Go on from the messages of an earlier version. That adds a version, so nothing is lost."""
        writer = self._env.writer
        if not isinstance(version, HistoryVersion) and version not in range(count := len(writer.versions)):
            raise NotFound(f"There is no version {version!r}. The versions are 0 to {count - 1}")
        writer.restore(version.messages if isinstance(version, HistoryVersion) else writer.versions[version])
