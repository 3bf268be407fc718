"""The types that refer to each other, for use in annotations. Strawberry looks each up when it builds the schema."""

from typing import TYPE_CHECKING

from strawberry.types.lazy_type import LazyType

if TYPE_CHECKING:
    from wakeline.schema.approvals import Approval as Approval
    from wakeline.schema.commits import Branch as Branch
    from wakeline.schema.commits import Change as Change
    from wakeline.schema.commits import Commit as Commit
    from wakeline.schema.lineages import Lineage as Lineage
    from wakeline.schema.lineages import Version as Version
    from wakeline.schema.steps import StepExecution as StepExecution
    from wakeline.schema.steps import ToolExecution as ToolExecution
    from wakeline.schema.threads import Message as Message
    from wakeline.schema.threads import Thread as Thread
    from wakeline.schema.turns import Turn as Turn
else:
    Approval = LazyType("Approval", "wakeline.schema.approvals")
    Branch, Change, Commit = (LazyType(name, "wakeline.schema.commits") for name in ("Branch", "Change", "Commit"))
    Lineage, Version = (LazyType(name, "wakeline.schema.lineages") for name in ("Lineage", "Version"))
    StepExecution, ToolExecution = (
        LazyType(name, "wakeline.schema.steps") for name in ("StepExecution", "ToolExecution")
    )
    Message, Thread = (LazyType(name, "wakeline.schema.threads") for name in ("Message", "Thread"))
    Turn = LazyType("Turn", "wakeline.schema.turns")
