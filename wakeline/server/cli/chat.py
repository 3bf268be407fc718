"""`wakeline chat`: holds a conversation in a terminal, as a client of the GraphQL API.

The app's event loop runs in a background thread, so it keeps going while the main thread waits for input or handles
Ctrl-C.
"""

import asyncio
import re
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from queue import SimpleQueue
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from wakeline.errors import SetupError, WakelineError
from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.cli.chat_screen import Screen
from wakeline.server.database import database
from wakeline.server.embed.open_app import Result, Wakeline, running
from wakeline.server.preflight import check_data_dir, check_models
from wakeline.server.settings import Settings
from wakeline.storage.store import Store

_HELP = "/undo takes back the last turn that changed data. Ctrl-C cancels a turn. /quit or Ctrl-D leaves."
_CHANGES = "changes { kind path fromPath before after lineage { root { type key } } }"
_OPEN = """mutation($agent: String!, $title: String!) {
  threadCreate(agent: $agent, title: $title) { thread { id } errors { message } } }"""
_SEND = """mutation($thread: ID!, $text: String!) {
  turnStart(threadId: $thread, message: $text) { turn { id } errors { message } } }"""
_CANCEL = "mutation($turn: ID!) { turnCancel(turnId: $turn) { errors { message } } }"
_DECIDE = """mutation($id: ID!, $approve: Boolean!, $reason: String, $wait: Boolean!) {
  approvalDecide(approvalId: $id, approve: $approve, reason: $reason, wait: $wait) { errors { message } } }"""
_REFRESH = """mutation($id: ID!) { approvalRefresh(approvalId: $id) {
  approval { id } turn { pendingApprovals { id } } errors { message } } }"""
_UNDO = """mutation($turn: ID!) { turnRevert(turnId: $turn) {
  CHANGES conflicts { message } irreversible { tool } errors { message } } }""".replace("CHANGES", _CHANGES)
_FOLLOW = """subscription($turn: ID!) { turnEvents(turnId: $turn) {
  __typename
  ... on TextDelta { messageId offset delta }
  ... on ToolCallStarted { toolExecution { tool arguments } }
  ... on ToolCallCompleted { toolExecution {
    tool status result error commit { CHANGES } approval { changes { kind } } } }
  ... on ApprovalRequested { approval { id resolvedArguments toolExecution { tool } CHANGES supersedes { id } SINCE } }
  ... on TurnFinished { turn { status stopReason stopMessage reply error commits { id } } }
} }""".replace("CHANGES", _CHANGES).replace("SINCE", _CHANGES.replace("changes", "changedSince"))


def run_chat(app: AppDefinition, settings: Settings, agent: str | None, *, demo: bool = False) -> bool:
    """Talk to an agent, by default the app's first, until the input ends.

    Return False if the input was piped and a turn or command failed, so that a script gets a failing exit status.
    """
    if not app.agents:
        raise SetupError("This app has no agent to talk to. Add one: App(agents=[Agent(...)])")
    chosen = app._agent(agent or next(iter(app.agents)))
    screen = Screen()
    check_data_dir(app, settings)
    asyncio.run(check_models(app, settings))
    for signum in (signal.SIGTERM, getattr(signal, "SIGHUP", None)):
        if signum and signal.getsignal(signum) is not signal.SIG_IGN:
            signal.signal(signum, _exit_on_signal)
    with (
        database(settings, demo=demo) as store,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(_open_app(app, settings, store)) as wakeline,
    ):
        conversation = _Conversation(portal, wakeline, screen, chosen.name)
        if screen.interactive:
            screen.say(f"Talking to {chosen.name}. {_HELP}", "dim")
            for example in chosen.examples[:3]:
                screen.say(f"Try: {example}", "dim")
        conversation.run()
        return screen.interactive or not conversation.failed


def _exit_on_signal(signum: int, _: object) -> None:
    """Turn a signal into `SystemExit`, so that the embedded mongod is stopped on the way out."""
    signal.signal(signum, signal.SIG_IGN)  # A terminal that closes can send the signal twice.
    sys.exit(128 + signum)


@asynccontextmanager
async def _open_app(app: AppDefinition, settings: Settings, store: Store) -> AsyncIterator[Wakeline]:
    """Run the app on a store until the block ends, and then close the store."""
    try:
        async with running(app, settings, store, sweeping=False) as runtime, Wakeline._on(runtime) as wakeline:
            try:
                yield wakeline
            finally:
                await runtime.scheduler.stop(1)  # The user has left, so running steps get only a second to finish.
    finally:
        await store.close()


def _value_of(result: Result) -> Any:
    """Return the value of a result's root field. Raise `WakelineError` if the operation or its payload has an error."""
    root_fields = result.data or {}
    value = next(iter(root_fields.values()), None) or {}
    if errors := result.errors or value.get("errors"):
        raise WakelineError(errors[0]["message"])
    return value


class _Conversation:
    """A chat with one agent, which sends each line of input as a turn and shows the turn's events."""

    def __init__(self, portal: BlockingPortal, wakeline: Wakeline, screen: Screen, agent: str) -> None:
        self._portal = portal
        self._wakeline = wakeline
        self._screen = screen
        self._agent = agent
        self._thread: str | None = None
        """The thread's id. The first message creates the thread."""
        self._undoable: list[tuple[str, str]] = []
        """The id and the user's message of each turn that made commits."""
        self._message_id = ""
        self._streamed = ""
        """The text that has been shown so far of the model's message `_message_id`."""
        self._cancelled = False
        self.failed = False

    def run(self) -> None:
        """Handle lines of input until the user leaves."""
        while (line := self._read()) not in (None, "/quit", "/exit"):
            try:
                if line == "/undo":
                    self._undo()
                elif line == "/help":
                    self._screen.say(_HELP, "dim")
                elif line and re.fullmatch(r"/\w+", line):
                    self._screen.say(f"There is no command {line}. {_HELP}", "dim")
                elif line:
                    self._send(line)
            except WakelineError as error:
                self._fail(str(error))

    def _read(self) -> str | None:
        """Return the next line, or None at the end of input. In a terminal, Ctrl-C only discards the line."""
        try:
            return self._screen.ask("> ")
        except KeyboardInterrupt:
            if not self._screen.interactive:
                raise
            self._screen.say("/quit or Ctrl-D leaves.", "dim")
            return ""

    def _execute(self, operation: str, **variables: Any) -> Any:
        return _value_of(self._portal.call(self._wakeline.execute, operation, variables))

    def _fail(self, why: str) -> None:
        self.failed = True
        self._screen.say(why, "red")

    def _send(self, text: str) -> None:
        """Start a turn and show its events until it ends. Ctrl-C, the end of input or an error cancels the turn."""
        if not self._thread:
            self._thread = self._execute(_OPEN, agent=self._agent, title=text[:60])["thread"]["id"]
        turn = self._execute(_SEND, thread=self._thread, text=text)["turn"]["id"]
        self._streamed = ""
        self._cancelled = False
        results: SimpleQueue[Result | None] = SimpleQueue()

        async def follow() -> None:
            try:
                async for result in self._wakeline.subscribe(_FOLLOW, {"turn": turn}):
                    results.put(result)
            finally:
                results.put(None)

        try:
            self._portal.start_task_soon(follow)
            self._show_events(results, turn, text)
        except (KeyboardInterrupt, EOFError, WakelineError, SystemExit) as error:
            self._cancelled = True
            self._execute(_CANCEL, turn=turn)
            if isinstance(error, WakelineError | SystemExit):
                raise
            self._show_events(results, turn, text)

    def _show_events(self, results: "SimpleQueue[Result | None]", turn: str, text: str) -> None:
        """Show a turn's events as they arrive in `results`, until None marks their end."""
        while result := results.get():
            match event := _value_of(result):
                case {"__typename": "TextDelta"}:
                    if event["offset"] == 0:
                        self._screen.end_line()
                        if self._streamed and event["messageId"] == self._message_id:
                            self._screen.say("(The model starts again.)", "dim")
                        self._message_id = event["messageId"]
                        self._streamed = ""
                    self._streamed += event["delta"]
                    self._screen.write(event["delta"])
                case {"__typename": "ToolCallStarted", "toolExecution": call}:
                    self._screen.call(call["tool"], call["arguments"])
                case {"__typename": "ToolCallCompleted", "toolExecution": call}:
                    diff_was_shown = call["approval"] and call["approval"]["changes"]
                    self._screen.outcome(call, with_changes=not diff_was_shown)
                case {"__typename": "ApprovalRequested"} if not self._cancelled:
                    self._decide(event["approval"])
                case {"__typename": "TurnFinished"}:
                    if event["turn"]["commits"]:
                        self._undoable.append((turn, text))
                    self._finish(event["turn"])

    def _decide(self, approval: dict[str, Any]) -> None:
        """Show the diff or call that needs approval, ask the user, and send their decision."""
        others_wait = False
        with suppress(WakelineError):  # The decision will meet the same error, and report it.
            refreshed = self._execute(_REFRESH, id=approval["id"])
            if refreshed["approval"] != {"id": approval["id"]}:  # It was outdated. Any new approval has its own event.
                return
            others_wait = len(refreshed["turn"]["pendingApprovals"]) > 1
        if approval["supersedes"]:
            self._screen.say("The data has changed since this call first asked, so it has not gone ahead:", "yellow")
            self._screen.changes(approval["changedSince"], whole=True)
        self._screen.say(f"{approval['toolExecution']['tool']} needs your approval:", "bold yellow")
        if approval["changes"]:
            self._screen.changes(approval["changes"], whole=True)
        else:
            self._screen.call(approval["toolExecution"]["tool"], approval["resolvedArguments"], whole=True)
        answer = self._screen.ask("Approve? [y/N, or say why not] ")
        if answer is None:
            raise EOFError
        approve = answer.lower() in ("y", "yes")
        reason = None
        if answer.lower() not in ("y", "yes", "", "n", "no"):
            reason = answer
        try:
            # This call's edits may outdate the next approval, which should be known before the user is asked.
            self._execute(_DECIDE, id=approval["id"], approve=approve, reason=reason, wait=others_wait)
        except WakelineError as error:  # The approval has expired, or was decided elsewhere.
            self._screen.say(str(error), "yellow")

    def _finish(self, turn: dict[str, Any]) -> None:
        """Show how a turn ended, and its reply unless that was streamed already."""
        if turn["reply"] and turn["reply"].strip() != self._streamed.strip():  # A hook or a handler set the reply.
            self._screen.say(turn["reply"])
        if turn["status"] == "FAILED":
            self._fail(f"Failed: {turn['error']}")
        elif turn["status"] == "STOPPED":
            why = turn["stopMessage"] or turn["stopReason"].lower().replace("_", " ")
            self._screen.say("Cancelled." if self._cancelled else f"Stopped: {why}.", "yellow")
        self._screen.say("")

    def _undo(self) -> None:
        """Revert the latest turn that changed data, and show the resulting changes or conflicts."""
        if not self._undoable:
            self._screen.say("There is nothing to undo.", "dim")
            return
        turn, text = self._undoable.pop()
        undone = self._execute(_UNDO, turn=turn)
        if undone["conflicts"]:
            reasons = [conflict["message"] for conflict in undone["conflicts"]]
            self._fail("\n".join([f"Cannot undo: {text}", *reasons]))
            return
        self._screen.say(f"Undid: {text}")
        self._screen.changes(undone["changes"])
        for call in undone["irreversible"]:
            self._screen.say(f"What {call['tool']} did elsewhere stays done.", "yellow")
