"""What hooks decide and assign holds across approvals, take-overs and every error policy."""

import asyncio
from contextlib import suppress
from datetime import date

import pytest
from pydantic import SecretStr
from pydantic_ai.models.test import TestModel

from tests.agents import inside
from tests.agents.scripts import DONE, ECHO, Counter, bump, echo, playing, results
from wakeline import (
    Agent,
    ApprovalNeeded,
    Context,
    DefinitionError,
    Entities,
    ErrorPolicy,
    Forbidden,
    Reply,
    StateManager,
    StopReason,
    StopSignal,
    ThreadConfig,
    ThreadState,
    TurnFailed,
    tool,
)


@tool(approval="call", parallel=True)
def pay(amount: int, account: str = Context("account", default="house")) -> str:
    return f"{amount} from {account}"


PAY = Reply(calls=[("pay", {"amount": 1})])


async def waiting(work):
    with pytest.raises(ApprovalNeeded) as raised:
        await work
    return raised.value.approvals[0]


async def approved(agent, **arguments):
    return await agent.decide(await waiting(agent.call("Go")), True, arguments=arguments)


async def in_mode(agent, handler):
    agent.modes("mode")(handler)
    await agent.modes.enter("mode")


def statuses(agent):
    return [each.status for each in agent.turns[-1].tool_executions]


async def taken_over_in(agent, name):
    """Run a turn whose first holder never gets through a hook, and return it as the second ends it."""
    stuck, free = asyncio.Event(), asyncio.Event()

    @agent.hook(name, priority=1)
    async def stall(state):
        if not stuck.is_set():
            await agent._env.writer.flush()
            stuck.set()
            await free.wait()

    first = asyncio.create_task(agent.call("Go"))
    await stuck.wait()
    await inside.take_over(agent)
    turn = await inside.last_turn(agent)
    first.cancel()
    free.set()
    with suppress(asyncio.CancelledError, inside.TurnTakenOver):
        await first
    return turn


async def test_assignments_last_across_an_approval_and_end_with_the_turn():
    agent = playing([PAY, ECHO, DONE], [pay, echo], context={"account": "shop"})
    await agent[StateManager].set_thread_config(agent.thread_id, ThreadConfig(enabled_tools=["pay", "echo"]))

    @agent.hook("before_turn")
    def restrict(state):
        agent.context["account"], agent.config.enabled_tools = "ann", {"pay"}
        agent.context["gone"] = 1
        del agent.context["gone"]
        with agent.context():
            agent.context["account"] = "of the block"

    seen = []
    agent.hook("after_turn")(lambda state: seen.append(dict(agent.context)))
    await approved(agent)
    assert (results(agent)[0], statuses(agent), seen) == ("1 from ann", ["succeeded", "failed"], [{"account": "ann"}])
    assert (agent.context["account"], list(agent.tools)) == ("shop", ["pay", "echo"])


async def test_a_replayed_handler_meets_assignments_where_they_were_made():
    def switch(agent: Agent = Context()) -> None:
        agent.context["account"] += " and tool"

    async def handler():
        agent.context["account"] += " and mode"
        seen.append(agent.context["account"])
        await agent.invoke(switch)
        return (await agent.invoke(pay, amount=1)).result

    agent, seen = playing([], [pay], context={"account": "shop"}), []
    await in_mode(agent, handler)
    assert (await approved(agent)).text == "1 from shop and mode and tool"
    assert seen == ["shop and mode"] * 2


async def test_a_context_value_that_cannot_be_stored_is_an_error_to_read_and_never_the_default():
    agent, errors = playing([PAY, DONE], [pay], context={"account": "shop"}), []
    agent.hook("before_turn")(lambda state: agent.context.update(account=SecretStr("ann"), unread=date.min))

    @agent.hook("after_turn")
    def read_in_a_fork(state):
        with agent.fork_context() as fork, pytest.raises(DefinitionError) as raised:
            fork.context["account"]
        errors.append(str(raised.value))

    assert (await approved(agent)).text == "Done."
    assert "agent.context['account'] was assigned a value that is not JSON" in results(agent)[0]
    assert len(errors) == 1 and errors[0] in results(agent)[0]


async def test_a_setting_that_cannot_be_stored_fails_the_turn_that_goes_on_without_it():
    agent = playing([PAY, DONE], [pay])
    agent.hook("before_turn")(lambda state: setattr(agent.config, "output_type", int))
    with pytest.raises(TurnFailed, match=r"agent.config\['output_type'\] was assigned"):
        await approved(agent)
    assert statuses(agent) == ["cancelled"]


async def test_a_model_instance_has_to_be_assigned_again_and_no_other_stands_in():
    def choosing(hook):
        agent = Agent(tools=[pay], model=TestModel(custom_output_text="Default"))
        agent.hook(hook)(lambda state: setattr(agent.config, "model", TestModel(custom_output_text="Chosen")))
        return agent

    assert (await approved(choosing("before_step"))).text == "Chosen"
    with pytest.raises(TurnFailed, match=r"agent.config\['model'\] was assigned"):
        await approved(choosing("before_turn"))


async def test_a_take_over_keeps_what_earlier_hooks_did():
    agent, seen = playing([ECHO, DONE]), []

    @agent.hook("before_turn")
    def prepare(state):
        seen.append("before_turn")
        agent.context["account"] = "ann"
        return state.with_(metadata={"k": 1})

    agent.hook("before_tool")(lambda state: state.add_signal(StopSignal(message="Enough")))
    for name in ("after_model", "after_tool"):
        agent.hook(name)(lambda state, name=Context("none", default=name): seen.append(name))
    agent.hook("after_turn")(lambda state: seen.append((dict(state.execution.metadata), agent.context["account"])))
    turn = await taken_over_in(agent, "after_step")
    assert seen[:4] == ["before_turn", "after_model", "after_tool", ({"k": 1}, "ann")]
    assert turn.stop_reason is StopReason.STOP_REQUESTED


@pytest.mark.parametrize(("name", "status"), [("after_model", "cancelled"), ("after_tool", "succeeded")])
async def test_a_take_over_runs_the_hook_that_it_interrupted(name, status):
    agent = playing([ECHO, DONE])

    @agent.hook(name)
    def guard(state):
        if state.current_step.calls:
            raise Forbidden("Not allowed")

    turn = await taken_over_in(agent, name)
    assert (turn.status, [call.status for call in turn.calls]) == ("FAILED", [status])


async def test_a_take_over_takes_the_step_that_a_hook_asked_for():
    agent = playing([Reply("Draft"), DONE])
    agent.hook("after_model")(lambda state: state.with_(continuation_requested=state.current_step.number == 1))
    assert (await taken_over_in(agent, "after_step")).kinds == ["final_response"] * 2


async def test_a_take_over_runs_before_turn_ahead_of_a_handler():
    agent, seen = playing([]), []
    await in_mode(agent, lambda: seen.append("handler") or "Hello")
    agent.hook("before_turn")(lambda state: seen.append("hook"))
    assert ((await taken_over_in(agent, "before_turn")).status, seen[:2]) == ("COMPLETED", ["hook", "handler"])


async def test_a_take_over_remembers_that_a_hook_raised():
    agent = playing([ECHO, DONE])

    @agent.hook("before_tool")
    def guard(state):
        raise Forbidden("Not allowed")

    assert (await taken_over_in(agent, "on_error")).status == "FAILED"


@pytest.mark.parametrize("action", ["retry", "ignore"])
@pytest.mark.parametrize("name", ["before_turn", "before_step", "before_model", "after_model", "before_tool"])
async def test_no_policy_gets_past_a_hook_that_raises(name, action):
    agent = playing([ECHO, ECHO, DONE], error_policy=ErrorPolicy(unknown=action))

    @agent.hook(name)
    def guard(state):
        if state.current_step.number == 1:
            raise Forbidden("No credit left")

    with pytest.raises(TurnFailed, match="No credit left"):
        await agent.call("Go")
    assert "succeeded" not in statuses(agent)


async def test_a_hook_that_raises_for_a_tools_own_call_fails_the_turn():
    async def outer() -> None:
        await agent.invoke(echo, text="hi")

    agent = playing([Reply(calls=[("outer", {})]), DONE], [outer])

    @agent.hook("before_tool")
    def guard(state):
        if state.hook_context.call.tool == "echo":
            raise Forbidden("Not allowed")

    with pytest.raises(TurnFailed, match="Not allowed"):
        await agent.call("Go")


async def test_a_signal_lets_its_step_finish():
    agent = playing([Reply(calls=[*ECHO.calls] * 2), DONE])
    agent.hook("after_model")(lambda state: state.add_signal(StopSignal(message="Enough")))
    await agent.call("Go")
    assert (statuses(agent), agent.turns[-1].stop_reason) == (["succeeded"] * 2, StopReason.STOP_REQUESTED)


@pytest.mark.parametrize(
    ("amount", "status", "asked"), [(5000, "blocked", 2), (50, "succeeded", 2), (1, "succeeded", 1)]
)
async def test_hooks_see_the_arguments_that_an_approver_changed(amount, status, asked):
    agent, seen = playing([PAY, DONE], [pay]), []

    @agent.hook("before_tool")
    def cap(state):
        seen.append(state.hook_context.call.arguments["amount"])
        return state.with_(blocked="At most 100") if seen[-1] > 100 else None

    await approved(agent, amount=amount)
    assert (statuses(agent), seen) == ([status], [1, amount][:asked])


async def test_an_approvers_arguments_that_a_hook_rewrites_are_asked_about_again():
    @tool(approval="call")
    def pay(amount: int, pin: SecretStr) -> int:
        return amount + int(pin.get_secret_value())

    agent = playing([Reply(calls=[("pay", {"amount": 1, "pin": "0"})]), DONE], [pay])

    @agent.hook("before_tool")
    def clamp(state):
        given = state.hook_context.call.arguments
        return state.with_(arguments=given | {"amount": min(given["amount"], 100)})

    again = await waiting(approved(agent, amount=5000, pin="4321"))
    assert again.resolved_arguments["amount"] == 100
    await agent.decide(again, True)
    (result,) = results(agent)
    assert "4421" in result and '"amount":100' in result and "4321" not in result


async def test_a_call_whose_tool_is_gone_leaves_no_approval_waiting():
    agent = playing([Reply(calls=[*PAY.calls] * 2), DONE], [pay])
    first = await waiting(agent.call("Go"))
    agent.config.enabled_tools = []
    await agent.decide(first, True)
    approvals = agent._env.conversation.projection.approvals.values()
    assert [each.approval.status for each in approvals] == ["approved", "cancelled"]
    assert (agent.turns[-1].status, statuses(agent)) == ("completed", ["failed"] * 2)


async def test_a_call_whose_sub_agent_is_gone_ends_that_agents_turn():
    helper = playing([PAY, DONE], [pay], name="helper")
    agent = playing([Reply(calls=[("helper", {"prompt": "Pay"})]), DONE], [helper.as_tool()])
    approval = await waiting(agent.call("Go"))
    agent.config.enabled_tools = []
    await agent.decide(approval, True)
    assert (statuses(agent), await inside.open_turns_of_children(agent)) == (["failed"], [0])


async def test_before_turn_runs_once_ahead_of_a_handler():
    async def handler():
        state = (await agent[StateManager].load_thread_context(agent.thread_id)).state
        seen.append((agent.context["account"], state.data))
        return (await agent.invoke(pay, amount=1)).result

    agent, seen = playing([], [pay]), []
    await in_mode(agent, handler)

    @agent.hook("before_turn")
    async def prepare(state):
        seen.append("hook")
        agent.context["account"] = (await agent.invoke(echo, text="ann")).result
        await agent[StateManager].set_thread_state(agent.thread_id, ThreadState("ready"))

    assert (await approved(agent)).text == "1 from ann"
    assert seen == ["hook", ("ann", "ready"), ("ann", "ready")]
    assert statuses(agent) == ["succeeded"] * 2


@pytest.mark.parametrize("reason", [StopReason.ERROR, StopReason.STOP_REQUESTED, StopReason.COMPLETED])
async def test_before_turn_can_keep_a_handler_from_running(reason):
    agent, ran = playing([]), []
    await in_mode(agent, lambda: ran.append(True) or "Hello")

    @agent.hook("before_turn")
    def guard(state):
        if reason is StopReason.ERROR:
            raise Forbidden("No credit left")
        return state.add_signal(StopSignal(reason)) if reason is StopReason.STOP_REQUESTED else None

    with suppress(TurnFailed):
        await agent.call("Go")
    assert (agent.turns[-1].stop_reason, bool(ran)) == (reason, reason is StopReason.COMPLETED)


@pytest.mark.parametrize("beside", [0, 2])
async def test_a_handlers_edit_to_an_argument_is_made_once(registry, beside):
    async def handler(entities: Entities = Context()):
        counter = await entities.get(Counter, "c")
        counter.value += 10
        await asyncio.gather(agent.invoke(bump, counter=counter), *(agent.invoke(echo, text="") for _ in range(beside)))
        await agent.invoke(pay, amount=1)
        return "Done"

    agent = playing([], [pay], entities=registry)
    await in_mode(agent, handler)
    await approved(agent)
    assert [each.value for each in await registry.of_type(Counter)] == [11]


async def test_a_summary_made_while_messages_are_hidden_serves_only_that_scope():
    def summarize(messages):
        made.append(" ".join(each.text.rpartition("\n")[2] for each in messages))
        return made[-1]

    made, requests = [], []
    agent = playing(lambda state: requests.append(state.messages) or Reply("-"), history_limit=4, summarize=summarize)
    await agent.call("old")
    with agent.thread_context(truncate_at=0):
        for text in "abcd":
            await agent.call(text)
    assert made == ["a - b"] and requests[-1][0].text.endswith("a - b")
    await agent.call("new")
    assert requests[-1][0].text.endswith("old - a - b - c - d")


def counter(name, value):
    return Reply(f'{{"name": "{name}", "value": {value}}}')


async def test_only_the_answer_that_the_loop_stops_at_is_stored(registry):
    agent = playing([counter("d", 1), counter("c", 2), counter("d", 3)], output_type=Counter, entities=registry)
    agent.hook("on_stop")(lambda state: state.with_(continuation_requested=state.execution.step_count == 1))
    assert (await agent.call("Count")).output.value == 3
    assert sorted((each.name, each.value) for each in await registry.of_type(Counter)) == [("c", 0), ("d", 3)]
    assert (await inside.last_turn(agent)).kinds == ["final_response", "error", "final_response"]


async def test_an_answer_that_a_hook_refuses_is_not_stored(registry):
    agent = playing([counter("d", 1)], output_type=Counter, entities=registry)
    agent.hook("after_step")(lambda state: state.add_signal(StopSignal(StopReason.ERROR, "Wrong")))
    with pytest.raises(TurnFailed, match="Wrong"):
        await agent.call("Count")
    assert len(await registry.of_type(Counter)) == 1


async def test_answers_that_cannot_be_stored_count_as_failed_steps(registry):
    agent = playing(lambda state: counter("c", 1), output_type=Counter, entities=registry)
    with pytest.raises(TurnFailed, match="3 steps in a row"):
        await agent.call("Count")
