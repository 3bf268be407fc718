"""Wakeline runs LLM agents over typed, versioned data. What this module exports is the public API."""

from wakeline.agents.accessors.context import AgentContext
from wakeline.agents.accessors.message_versions import HistoryVersion
from wakeline.agents.accessors.thread_copies import ThreadContext
from wakeline.agents.accessors.thread_state import StateManager
from wakeline.agents.agent import Agent
from wakeline.agents.define.component import AgentComponent
from wakeline.agents.define.error_policy import ErrorPolicy
from wakeline.agents.define.events import Event, EventRouter
from wakeline.agents.define.state import AgentState, ExecutionState, Failure, HookContext, Step, StepExecution
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.agents.step.drivers import DeterministicDriver, Driver, ToolCallingDriver
from wakeline.agents.step.executor import Executor
from wakeline.agents.step.react import ReActDriver
from wakeline.app import App
from wakeline.entities.compare import MergeResult, diff, merge
from wakeline.entities.merge.conflicts import Conflict, ConflictError, ConflictPolicy
from wakeline.entities.merge.diff import Change, ChangeKind
from wakeline.entities.merge.hunks import TextHunk, TextHunkLine, TextHunkLineKind, TextHunkSpan
from wakeline.entities.tree import ContainerKind, EntityEdge, EntityTree
from wakeline.entities.values.entity import BigInt, Entity, Indexed, Key, Owner, Ref
from wakeline.errors import (
    AlreadyDecided,
    BudgetSpent,
    Busy,
    DefinitionError,
    ErrorKind,
    Forbidden,
    Invalid,
    LimitExceeded,
    ModelError,
    NotFound,
    SetupError,
    ToolError,
    TurnFailed,
    Unavailable,
    WakelineError,
)
from wakeline.ledger.budgets import Budget
from wakeline.ledger.prices import Price
from wakeline.records.approvals import Approval, ApprovalNeeded, ApprovalStatus
from wakeline.records.commits import Commit, CommitKind
from wakeline.records.executions import (
    Continuation,
    StepKind,
    StopReason,
    StopSignal,
    ToolExecution,
    ToolStatus,
    TurnStatus,
)
from wakeline.records.messages import Message, MessageStatus, Reply, Role, ToolCall, Usage
from wakeline.records.principal import Principal
from wakeline.records.threads import ThreadConfig, ThreadState
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.edit.entities import Entities
from wakeline.registry.read.blame import Blame, BlameRange
from wakeline.registry.registry import Branch, EntityRegistry
from wakeline.server.embed.open_app import Result, Wakeline
from wakeline.storage.memory import MemoryStore
from wakeline.storage.mongo import MongoStore
from wakeline.storage.store import Store
from wakeline.threads.fold.history import History
from wakeline.threads.fold.turn import Trace, Turn
from wakeline.tools.define.tool import Tool, tool
from wakeline.tools.injection import Context
from wakeline.tools.mcp.toolset import MCPTools
from wakeline.tools.registry import CallableRegistry

__all__ = [
    "Agent",
    "AgentComponent",
    "AgentContext",
    "AgentState",
    "AlreadyDecided",
    "App",
    "Approval",
    "ApprovalNeeded",
    "ApprovalStatus",
    "BigInt",
    "Blame",
    "BlameRange",
    "Branch",
    "Budget",
    "BudgetSpent",
    "Busy",
    "CallableRegistry",
    "Change",
    "ChangeKind",
    "Commit",
    "CommitKind",
    "Conflict",
    "ConflictError",
    "ConflictPolicy",
    "ContainerKind",
    "Context",
    "Continuation",
    "DefinitionError",
    "DeterministicDriver",
    "Driver",
    "Entities",
    "Entity",
    "EntityEdge",
    "EntityRegistry",
    "EntityTree",
    "ErrorKind",
    "ErrorPolicy",
    "Event",
    "EventRouter",
    "ExecutionState",
    "Executor",
    "Failure",
    "Forbidden",
    "History",
    "HistoryVersion",
    "HookContext",
    "Indexed",
    "Invalid",
    "Key",
    "LanguageModel",
    "LimitExceeded",
    "MCPTools",
    "MemoryStore",
    "MergeReport",
    "MergeResult",
    "Message",
    "MessageStatus",
    "ModelError",
    "MongoStore",
    "NotFound",
    "Owner",
    "Price",
    "Principal",
    "ReActDriver",
    "Ref",
    "Reply",
    "Result",
    "Role",
    "SetupError",
    "StateManager",
    "Step",
    "StepExecution",
    "StepKind",
    "StopReason",
    "StopSignal",
    "Store",
    "TextHunk",
    "TextHunkLine",
    "TextHunkLineKind",
    "TextHunkSpan",
    "ThreadConfig",
    "ThreadContext",
    "ThreadState",
    "Tool",
    "ToolCall",
    "ToolCallingDriver",
    "ToolError",
    "ToolExecution",
    "ToolSpec",
    "ToolStatus",
    "Trace",
    "Turn",
    "TurnFailed",
    "TurnStatus",
    "Unavailable",
    "Usage",
    "Wakeline",
    "WakelineError",
    "diff",
    "merge",
    "tool",
]
