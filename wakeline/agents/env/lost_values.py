"""Stand-ins for values that were assigned during a turn but could not be stored, so that a later holder lacks them."""

from collections.abc import Iterator, Mapping
from typing import NoReturn

from wakeline.agents.model.language_model import LanguageModel
from wakeline.errors import DefinitionError
from wakeline.records import log
from wakeline.tools.injection import Lazy


class LostValue(Lazy):
    """A stand-in for a lost context value, which raises when it is read.

    It has a class of its own so that a fork keeps it, although a fork drops the plain `Lazy` values of providers.
    """


class LostModel(LanguageModel):
    """A stand-in for a lost model instance. It raises only on use, since a hook may assign the model again first."""

    async def _open(self) -> NoReturn:
        raise lost_error(log.Assigned(name="model", config=True), "Assign its name, or assign it in each before_step")


class LostHeaders(Mapping[str, str]):
    """A stand-in for the `extra_headers` that another process assigned. It raises on use, as `LostModel` does."""

    def _refuse(self) -> NoReturn:
        raise DefinitionError(
            "agent.config.extra_headers is never stored, so it was lost when the turn moved to another server or "
            "waited through a restart. Assign it in a before_model hook, which runs before each request"
        )

    def __getitem__(self, name: str) -> str:
        self._refuse()

    def __iter__(self) -> Iterator[str]:
        self._refuse()

    def __len__(self) -> int:
        self._refuse()


def lost_value(assigned: log.Assigned) -> LostValue:
    """Return the stand-in for the context value of an assignment that could not be stored."""

    async def read() -> NoReturn:
        raise lost_error(assigned, "Assign JSON, such as an id, and make the object in a context provider")

    return LostValue(read)


def lost_error(assigned: log.Assigned, fix: str) -> DefinitionError:
    """Return the error that tells the programmer which assignment was lost, and how to avoid that."""
    accessor = "config" if assigned.config else "context"
    if assigned.edited:
        return DefinitionError(
            f"agent.context[{assigned.name!r}] was edited into a value that is not JSON or plain data, holds a secret "
            f"or is too large to store, so it was lost when the turn waited or moved to another server. {fix}"
        )
    return DefinitionError(
        f"agent.{accessor}[{assigned.name!r}] was assigned a value that is not JSON or is too large to "
        f"store, so it was lost when the turn waited or moved to another server. {fix}"
    )
