"""Descriptions of arguments and enum values, which have no docstrings to take them from."""

import strawberry
from graphql import GraphQLEnumType, GraphQLInterfaceType, GraphQLObjectType

_SEQ = "Start after the event with this seq. 0 starts at the first event."

ARGUMENTS = {
    "after": "Start after this cursor.",
    "continuationEvaluated.after": _SEQ,
    "stepCompleted.after": _SEQ,
    "threadEvents.after": _SEQ,
    "turnEvents.after": _SEQ,
    "agent": "The agent's name.",
    "approvalId": "The approval's id.",
    "approve": "True to approve, false to reject.",
    "arguments": "The tool's arguments by name.",
    "attach": "Entities that the agent is to know by a handle.",
    "attachedTo": "Only threads that have this lineage attached.",
    "author": "Only commits by this user.",
    "baseVersion": "The ecsId of the version that was edited. Later changes are merged in. Default: the head.",
    "before": "End before this cursor.",
    "branchId": "The branch to work on. Default: the main data.",
    "branchDiscard.branchId": "The branch to discard.",
    "branchMerge.branchId": "The branch to merge into its parent.",
    "commitId": "The commit's id.",
    "config": "Settings to use in place of the agent's.",
    "context": "Values that tools can have injected, by name.",
    "data": "The entity's fields, by their Python names.",
    "threadSetState.data": "Any JSON.",
    "detach": "The handles to remove.",
    "draft": "Whether the thread works on a new branch.",
    "dryRun": "Only report what would change.",
    "ecsId": "The version's id.",
    "first": "How many nodes to give at most, from the start.",
    "from": "The ecsId of the version to start from.",
    "groupBy": "The values to split the usage by. Default: one group for all of it.",
    "id": "The id of the object to look up.",
    "threadCreate.id": "A UUID for the new thread. Default: a random one.",
    "idempotencyKey": "Any text, best a random UUID. A repeat gets the first result, and other arguments a CONFLICT.",
    "includeLatest": "Send the newest commit first, if any. After that, every other commit is readable or will follow.",
    "input": "The entity's fields.",
    "key": "The value of the type's Key field, as text.",
    "last": "How many nodes to give at most, from the end.",
    "lineageId": "The entity's lineage id.",
    "commits.lineageId": "Only commits that changed this lineage.",
    "message": "The user's message.",
    "mode": "The mode's name.",
    "name": "The tool's name.",
    "onConflict": "How to settle a value that both sides changed.",
    "orderBy": "The value to sort by. Default: oldest first.",
    "parameters": "The mode's parameters by name.",
    "patch": "A list of RFC 6902 operations.",
    "path": "A JSON Pointer into data. A field can be named as in data or as in the typed schema.",
    "reason": "The reason for the decision.",
    "records": "The fields of each root, by their Python names.",
    "reference": "@, then an id or a handle, then a path such as .stops[0].city.",
    "replace": "True to reset the fields that a record lacks, if its key exists. By default they keep their values.",
    "role": "Who the message is from.",
    "since": "Start with the day, in UTC, that has this moment. Default: the first day.",
    "stepExecutionId": "The last step to keep.",
    "text": "The message's text.",
    "threadId": "The thread's id.",
    "time": "The moment to look at.",
    "title": "A name for people to read.",
    "to": "The ecsId of the version to end at.",
    "turnId": "The turn's id.",
    "type": "The name of an entity type.",
    "until": "End before this moment. A day that it falls within counts whole. Default: today.",
    "version": "A version number that the app gives its state.",
    "wait": "Answer only once the turn has finished or waits for approval.",
    "whenBusy": "What to do if the thread is running a turn.",
    "where": "Conditions that must all hold.",
}
"""Descriptions of arguments. A key of the form `field.argument` wins over the argument's name alone."""

ENUM_VALUES = {
    "ApprovalStatus": {
        "PENDING": "Nobody has decided yet.",
        "APPROVED": "A person let the call go ahead.",
        "REJECTED": "A person refused the call.",
        "EXPIRED": "Nobody decided in time, which counts as a rejection.",
        "CANCELLED": "The turn was stopped before a decision, or the thread was deleted.",
        "SUPERSEDED": "The data changed after it was shown, so the call did not go ahead on this approval.",
    },
    "BranchStatus": {"OPEN": "The branch can be changed and merged.", "DISCARDED": "The branch is closed for good."},
    "BusyPolicy": {
        "ENQUEUE": "Run after the thread's unfinished turns.",
        "REJECT": "Fail with BUSY.",
        "INTERRUPT": "Stop the running turn, and keep its commits.",
        "ROLLBACK": "Stop the running turn, and revert its commits.",
    },
    "TextHunkLineKind": {
        "CONTEXT": "The line is in both texts.",
        "REMOVED": "The line is only in the earlier text.",
        "ADDED": "The line is only in the later text.",
    },
    "ChangeKind": {
        "ADDED": "The value was not there before.",
        "REMOVED": "The value is no longer there.",
        "MODIFIED": "The value was replaced by another.",
        "MOVED": "The value is at another location.",
    },
    "CommitKind": {
        "EDIT": "A mutation or a script.",
        "TOOL": "A tool call.",
        "IMPORT": "An import.",
        "REVERT": "The undoing of other commits.",
        "MERGE": "The merge of a branch.",
    },
    "ConflictPolicy": {
        "FAIL": "Write nothing, and report the conflicts.",
        "KEEP_CURRENT": "Keep the current value.",
        "OVERWRITE": "Write the incoming value.",
    },
    "ContainerKind": {
        "DIRECT": "A field.",
        "LIST": "A list.",
        "TUPLE": "A tuple.",
        "SET": "A set.",
        "DICT": "A dict.",
    },
    "ErrorCode": {
        "INVALID": "The input is not valid.",
        "NOT_FOUND": "Nothing has the given id, key or name.",
        "CONFLICT": "The request clashes with another change or decision.",
        "BUSY": "The thread is running a turn.",
        "FORBIDDEN": "The caller is not allowed to do this.",
        "LIMIT_EXCEEDED": "The request goes past a limit.",
        "UNAVAILABLE": "The database cannot be reached. The write may or may not have happened.",
    },
    "MessageStatus": {
        "STREAMING": "More text is coming.",
        "COMPLETE": "The message's text is whole.",
        "INTERRUPTED": "The message was cut off.",
    },
    "Role": {"SYSTEM": "The app.", "USER": "The person.", "ASSISTANT": "The model.", "TOOL": "A tool."},
    "StepKind": {
        "TOOL_EXECUTION": "The model called tools.",
        "FINAL_RESPONSE": "The model answered.",
        "ERROR": "The step failed.",
    },
    "StopReason": {
        "ERROR": "A step failed.",
        "STOP_REQUESTED": "A hook or a tool asked to stop.",
        "USER_REQUESTED": "A person cancelled or interrupted the turn.",
        "STEPS_LIMIT": "The turn used up its steps.",
        "TOKEN_LIMIT": "The turn used up its tokens.",
        "TIME_LIMIT": "The turn used up its time.",
        "BUDGET_LIMIT": "A budget of the tenant, the user or the thread is spent.",
        "RETRY_LIMIT": "The turn used up its retries.",
        "FINISH_REASON": "The provider ended the reply for a reason that the agent stops at.",
        "COMPLETED": "The model gave its answer.",
    },
    "ToolStatus": {
        "PENDING": "The call has not started.",
        "RUNNING": "The call has started.",
        "SUCCEEDED": "The tool returned.",
        "REFUSED": "The tool raised ToolError.",
        "FAILED": "The call ended with an error other than ToolError.",
        "CONFLICTED": "The call's edits clashed with another commit.",
        "BLOCKED": "A hook kept the call from running.",
        "REJECTED": "A person did not approve the call.",
        "CANCELLED": "The call's turn was stopped.",
        "UNKNOWN": "The server died while the call ran.",
    },
    "TurnStatus": {
        "QUEUED": "The turn has not started.",
        "RUNNING": "The turn is taking steps.",
        "WAITING": "The turn waits for an approval.",
        "COMPLETED": "The turn ended with an answer.",
        "STOPPED": "The turn was ended early. Its stopReason says why.",
        "FAILED": "The turn ended with an error.",
    },
    "UsageGrouping": {
        "USER": "The user who started the turn.",
        "AGENT": "The agent that sent the request.",
        "MODEL": "The model that was asked.",
        "DAY": "The day, in UTC.",
    },
}


def add_descriptions(schema: strawberry.Schema) -> None:
    """Describe each argument and enum value that lacks a description, using the tables in this module."""
    for name, concrete in schema.schema_converter.type_map.items():
        kind = concrete.implementation
        if isinstance(kind, GraphQLEnumType):
            for key, value in kind.values.items():
                value.description = value.description or ENUM_VALUES.get(name, {}).get(key)
        elif isinstance(kind, GraphQLObjectType | GraphQLInterfaceType):
            for field_name, field in kind.fields.items():
                for key, argument in field.args.items():
                    text = ARGUMENTS.get(f"{field_name}.{key}", ARGUMENTS.get(key))
                    argument.description = argument.description or text
