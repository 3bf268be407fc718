"""Lazy names for the GraphQL types that refer to each other across files, for use in annotations.

Approvals, commits, lineages, steps, threads and turns form a circle in GraphQL, so no file can be loaded after all the
others. An annotation says `links.Turn`, which Strawberry looks up when it builds the schema. Only type checkers follow
the imports here.
"""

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
    Branch = LazyType("Branch", "wakeline.schema.commits")
    Change = LazyType("Change", "wakeline.schema.commits")
    Commit = LazyType("Commit", "wakeline.schema.commits")
    Lineage = LazyType("Lineage", "wakeline.schema.lineages")
    Version = LazyType("Version", "wakeline.schema.lineages")
    StepExecution = LazyType("StepExecution", "wakeline.schema.steps")
    ToolExecution = LazyType("ToolExecution", "wakeline.schema.steps")
    Message = LazyType("Message", "wakeline.schema.threads")
    Thread = LazyType("Thread", "wakeline.schema.threads")
    Turn = LazyType("Turn", "wakeline.schema.turns")
