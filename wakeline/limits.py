"""The limits on sizes and counts. A server has a setting for each limit, and a script uses the defaults."""

from contextvars import ContextVar

from pydantic import BaseModel, Field

from wakeline.errors import LimitExceeded

_KIB, _MIB = 2**10, 2**20


class Limits(BaseModel):
    """The value of every limit. MongoDB's 16 MiB per document and the depth of Python's stack cap some of them."""

    max_request_bytes: int = Field(default=32 * _MIB, ge=_KIB, description="A request's body, or a WebSocket frame.")
    max_value_bytes: int = Field(
        default=8 * _MIB, ge=_KIB, le=14 * _MIB, description="One message, one tool result, or one entity's own values."
    )
    max_model_bytes: int = Field(default=64 * _KIB, ge=256, description="How much of a tool result a model sees.")
    max_nesting: int = Field(default=64, ge=4, le=80, description="Levels of entities, or of JSON.")
    max_root_entities: int = Field(default=250_000, ge=1, description="Entities in one root.")
    max_commit_roots: int = Field(default=10_000, ge=1, le=25_000, description="Roots in one commit.")
    max_query_depth: int = Field(default=20, ge=2, le=60, description="Levels of fields in a query.")
    max_query_aliases: int = Field(default=100, ge=0, description="Aliases in a query.")
    max_query_tokens: int = Field(
        default=20_000, ge=100, description="Tokens in a query's text. Variables do not count."
    )
    max_page_size: int = Field(default=500, ge=100, description="Nodes in one page.")
    max_answer_objects: int = Field(
        default=500_000, ge=1, description="Objects in one answer, estimated and then counted."
    )
    max_answer_bytes: int = Field(default=256 * _MIB, ge=_KIB, description="The texts and JSON values in one answer.")
    max_queued_turns: int = Field(default=100, ge=1, description="Turns that wait in one thread.")
    max_running_turns: int = Field(default=1_000, ge=1, description="Turns that run on one server.")
    max_subscriptions: int = Field(default=100, ge=1, description="Operations that are open on one WebSocket.")
    max_requests_per_second: float = Field(default=100, gt=0, description="Of one authenticated user, on one server.")


LIMITS: ContextVar[Limits] = ContextVar("wakeline_limits", default=Limits())  # noqa: B039
limits = LIMITS.get
"""Return the limits that are in force for the current task."""


def flag(name: str) -> str:
    """Return the command-line flag of a setting, such as `--max-nesting`, for use in an error message."""
    return f"--{name.replace('_', '-')}"


def require_within(name: str, amount: int, what: str, fix: str, *field: str) -> None:
    """Raise `LimitExceeded` if `amount` is over the limit called `name`.

    The message starts with `what`, in which `{}` stands for the amount, and ends with the advice in `fix`.
    """
    limit = getattr(limits(), name)
    if amount > limit:
        problem = what.replace("{}", f"{amount:,}")
        raise LimitExceeded(f"{problem}, and the limit is {limit:,} ({flag(name)}). {fix}", field)
