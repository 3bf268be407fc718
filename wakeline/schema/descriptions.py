"""Descriptions of arguments and enum values, which have no docstrings to take them from."""

import strawberry
from graphql import GraphQLEnumType, GraphQLInterfaceType, GraphQLObjectType

_SEQ = "Start after the event with this seq. 0 starts at the first."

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
    "baseVersion": "The ecsId that the edit was made on. It is merged with what has changed since. Default: the head.",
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
    "draft": "Whether it works on a new branch.",
    "dryRun": "Only report what would change.",
    "ecsId": "The version's id.",
    "first": "How many nodes to give at most, from the start.",
    "from": "The ecsId of the version to start from.",
    "id": "Its id.",
    "threadCreate.id": "A UUID for the new thread. Default: a random one.",
    "idempotencyKey": "Any text. A repeat with the same key does nothing again.",
    "includeLatest": "Start with the newest commit, if any. Once it arrives, every other is readable or will follow.",
    "input": "The entity's fields.",
    "key": "The value of the type's Key field, as text.",
    "last": "How many nodes to give at most, from the end.",
    "lineageId": "The entity's lineage id.",
    "commits.lineageId": "Only commits that changed this lineage.",
    "message": "What the user says.",
    "mode": "The mode's name.",
    "name": "The tool's name.",
    "onConflict": "What to do where both sides changed the same thing.",
    "orderBy": "The value to sort by. Default: oldest first.",
    "parameters": "The mode's parameters by name.",
    "patch": "A list of RFC 6902 operations.",
    "path": "A JSON Pointer into data. A field can have its name there, or the one in the typed schema.",
    "reason": "Why it was decided this way.",
    "records": "The fields of each root, by their Python names.",
    "reference": "@, then an id or a handle, then a path such as .stops[0].city.",
    "role": "Who the message is from.",
    "stepExecutionId": "The last step to keep.",
    "text": "The message's text.",
    "threadId": "The thread's id.",
    "time": "The moment to look at.",
    "title": "A name for people to read.",
    "to": "The ecsId of the version to end at.",
    "turnId": "The turn's id.",
    "type": "The name of an entity type.",
    "version": "A label of the app's own.",
    "wait": "Answer only once the turn has finished or waits for approval.",
    "whenBusy": "What to do if the thread is running a turn.",
    "where": "Conditions that must all hold.",
}
"""By `field.argument`, or else by the argument's name."""

ENUM_VALUES = {
    "ApprovalStatus": {
        "PENDING": "Not decided yet.",
        "APPROVED": "A person let the call go ahead.",
        "REJECTED": "A person refused the call.",
        "EXPIRED": "Nobody decided in time, which counts as a rejection.",
        "CANCELLED": "Its turn was stopped first, or its thread was deleted.",
    },
    "BranchStatus": {"OPEN": "It can be changed and merged.", "DISCARDED": "It is closed for good."},
    "BusyPolicy": {
        "ENQUEUE": "Run after the turns that are there.",
        "REJECT": "Fail with BUSY.",
        "INTERRUPT": "Stop the running turn, and keep its commits.",
        "ROLLBACK": "Stop the running turn, and revert its commits.",
    },
    "ChangeKind": {
        "ADDED": "It was not there before.",
        "REMOVED": "It is no longer there.",
        "MODIFIED": "It has another value.",
        "MOVED": "It is in another place.",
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
        "KEEP_CURRENT": "Keep the value that is there.",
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
        "INVALID": "The input does not fit.",
        "NOT_FOUND": "An id, key or name stands for nothing.",
        "CONFLICT": "It clashes with another change or decision.",
        "BUSY": "The thread is running a turn.",
        "FORBIDDEN": "The caller is not allowed to.",
        "LIMIT_EXCEEDED": "It goes past a limit.",
        "UNAVAILABLE": "The database cannot be reached. The write may or may not have happened.",
    },
    "MessageStatus": {
        "STREAMING": "More text is coming.",
        "COMPLETE": "Its text is whole.",
        "INTERRUPTED": "It was cut off.",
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
        "USER_REQUESTED": "A person cancelled or interrupted it.",
        "STEPS_LIMIT": "It used up its steps.",
        "TOKEN_LIMIT": "It used up its tokens.",
        "TIME_LIMIT": "It used up its time.",
        "RETRY_LIMIT": "It used up its retries.",
        "FINISH_REASON": "The provider ended the reply for a reason that the agent stops at.",
        "COMPLETED": "The model gave its answer.",
    },
    "ToolStatus": {
        "PENDING": "It has not started.",
        "RUNNING": "It has started.",
        "SUCCEEDED": "It returned.",
        "REFUSED": "It raised ToolError.",
        "FAILED": "It ended with another error.",
        "CONFLICTED": "Its edits clashed with another commit.",
        "BLOCKED": "A hook kept it from running.",
        "REJECTED": "A person did not approve it.",
        "CANCELLED": "Its turn was stopped.",
        "UNKNOWN": "Its server died while it ran.",
    },
    "TurnStatus": {
        "QUEUED": "It has not started.",
        "RUNNING": "It is taking steps.",
        "WAITING": "It waits for an approval.",
        "COMPLETED": "It ended with an answer.",
        "STOPPED": "It was ended early. Its stopReason says why.",
        "FAILED": "It ended with an error.",
    },
}


def add_descriptions(schema: strawberry.Schema) -> None:
    """Give each argument and enum value that has no description of its own the one from here."""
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
