"""Wakeline runs LLM agents over typed, versioned data. What this module exports is the public API."""

from wakeline.agents.agent import Agent
from wakeline.agents.components import AgentComponent
from wakeline.agents.context import AgentContext
from wakeline.agents.drivers import DeterministicDriver, Driver, ToolCallingDriver
from wakeline.agents.executor import Executor
from wakeline.agents.history import History
from wakeline.agents.model import LanguageModel, ToolSpec
from wakeline.agents.policy import ErrorPolicy
from wakeline.agents.react import ReActDriver
from wakeline.agents.router import Event, EventRouter
from wakeline.agents.state import AgentState, ExecutionState, Failure, HookContext, Step, StepExecution
from wakeline.agents.thread_state import StateManager, ThreadContext
from wakeline.agents.turns import Trace, Turn
from wakeline.agents.versioning import HistoryVersion
from wakeline.app import App
from wakeline.entities.compare import MergeResult, diff, merge
from wakeline.entities.diff import Change, ChangeKind
from wakeline.entities.entity import BigInt, Entity, Indexed, Key, Owner, Ref
from wakeline.entities.merge import Conflict, ConflictPolicy
from wakeline.entities.tree import ContainerKind, EntityEdge, EntityTree
from wakeline.errors import (
    AlreadyDecided,
    ApprovalNeeded,
    Busy,
    ConflictError,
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
from wakeline.records.approvals import Approval, ApprovalStatus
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
from wakeline.registry.blame import Blame
from wakeline.registry.merging import MergeReport
from wakeline.registry.registry import Branch, EntityRegistry
from wakeline.registry.unit import Entities
from wakeline.server.opening import Result, Wakeline
from wakeline.storage.memory import MemoryStore
from wakeline.storage.mongo import MongoStore
from wakeline.storage.store import Store
from wakeline.tools.callables import CallableRegistry
from wakeline.tools.injection import Context
from wakeline.tools.mcp import MCPTools
from wakeline.tools.tool import Tool, tool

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
    "Branch",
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
