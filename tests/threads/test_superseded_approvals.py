"""An approval covers the versions that were shown, in a script and on both stores."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from pydantic import Field, SecretStr

from tests.agents import inside
from tests.agents.scripts import BUMP, DONE, Counter, bump, playing, results
from tests.threads.test_approvals import Plan, asking, set_value, statuses
from wakeline import (
    Agent,
    AlreadyDecided,
    ApprovalStatus,
    Context,
    DefinitionError,
    Entities,
    Entity,
    EntityRegistry,
    Key,
    MemoryStore,
    Principal,
    Reply,
    ToolError,
    ToolStatus,
    tool,
)
from wakeline.threads import approvals as deciding

KINDS = [{"approval": "call"}, {"approval": "call", "external": True}, {"approval": "changes"}]


def pairs(changes):
    return [(each.before, each.after) for each in changes]


def once(function, /, **arguments):
    return [Reply(calls=[(function.name, arguments)]), DONE]


async def value(registry):
    return (await registry.of_type(Counter))[0].value


async def status_of(agent, approval):
    """Return an approval's status as a new reader of the stored log finds it."""
    return (await inside._reloaded(agent)).projection.approvals[approval.id].approval.status


@pytest.fixture
def edit_after_check(registry, monkeypatch):
    """Set the counter to 50 just after a decision has found its approval current."""
    is_outdated = deciding.is_outdated

    async def racing(*arguments):
        monkeypatch.setattr(deciding, "is_outdated", is_outdated)
        answer = await is_outdated(*arguments)
        await set_value(registry, c=50)
        return answer

    monkeypatch.setattr(deciding, "is_outdated", racing)


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("race", [False, True])
@pytest.mark.parametrize("delegated", [False, True])
async def test_a_change_supersedes_the_approval_and_the_new_one_runs(registry, request, options, race, delegated):
    agent = playing([BUMP, DONE], [tool(bump, **options)], entities=registry, name="kid")
    if delegated:
        agent = playing([Reply(calls=[("kid", {"prompt": "Go"})]), DONE], [agent.as_tool()], entities=registry)
    (first,) = await asking(agent.call("Go"))
    assert (first.supersedes, first.changed_since, first.outdated) == (None, (), False)
    if race:
        request.getfixturevalue("edit_after_check")
    else:
        await set_value(registry, c=50)
    (second,) = await asking(agent.decide(first, approve=True, reason="Fine"))
    earlier = second.supersedes
    assert (earlier.id, earlier.status, earlier.decided_by, earlier.reason) == (first.id, "superseded", "ana", "Fine")
    assert (pairs(second.changed_since), second.resolved_arguments["counter"]["value"]) == ([(0, 50)], 50)
    assert await asking(agent.decide(first, approve=True)) == agent.approvals == [second]
    with pytest.raises(AlreadyDecided, match="superseded"):
        await agent.decide(first, approve=False)
    assert await value(registry) == 50
    await agent.decide(second, approve=True)
    assert (await value(registry), await status_of(agent, first)) == (51, ApprovalStatus.SUPERSEDED)


@pytest.mark.parametrize("idempotent", [False, True])
async def test_an_edit_during_the_run_never_leads_to_a_run_on_unseen_data(registry, idempotent):
    seen, running, edited = [], asyncio.Event(), asyncio.Event()

    @tool(approval="call", idempotent=idempotent)
    async def slow(counter: Counter, step: int = 1) -> None:
        seen.append(counter.value)
        running.set()
        await edited.wait()
        counter.value += step

    agent, hooked = playing(once(slow, counter="c"), [slow], entities=registry), []
    agent.hook("before_tool")(lambda state: hooked.append(state.hook_context.call.arguments.get("step")))
    (first,) = await asking(agent.call("Go"))
    going_on = asyncio.create_task(agent.decide(first, approve=True))
    await running.wait()
    await set_value(registry, c=50)
    edited.set()
    if not idempotent:
        await going_on
        assert (seen, statuses(agent), await value(registry)) == ([0], [ToolStatus.CONFLICTED], 50)
        return
    (second,) = await asking(going_on)
    assert (seen, second.supersedes.id) == ([0], first.id)
    await agent.decide(second, approve=True, arguments={"step": 2})
    assert (seen, hooked, await value(registry)) == ([0, 50], [None, 2], 52)


@pytest.mark.parametrize("options", KINDS)
async def test_of_two_approved_calls_on_one_root_the_later_asks_again(registry, options):
    agent = playing([Reply(calls=BUMP.calls * 2), DONE], [tool(bump, parallel=True, **options)], entities=registry)

    @agent.on("ApprovalRequested")
    async def approve_the_first_two(event):
        if not event.approval.supersedes:
            await agent.decide(event.approval, approve=True)
        told.append(pairs(event.approval.changed_since))

    told = []
    (again,) = await asking(agent.call("Go"))
    assert (told, await value(registry)) == ([[], [], [(0, 1)]], 1)
    await agent.decide(again, approve=True)
    assert (statuses(agent), await value(registry)) == ([ToolStatus.SUCCEEDED] * 2, 2)


async def test_a_refresh_replaces_only_an_outdated_approval(registry):
    guarded = tool(bump, approval="changes", parallel=True)
    agent = playing([Reply(calls=BUMP.calls * 2), DONE], [guarded], entities=registry)
    first, second = await asking(agent.call("Go"))
    assert await agent.refresh_approval(second) == second
    (second,) = await asking(agent.decide(first, approve=True))
    assert second.outdated
    third = await agent.refresh_approval(second)
    assert (pairs(third.changes), third.outdated, third.supersedes.decided_by) == ([(1, 2)], False, None)
    assert await agent.refresh_approval(second) == third
    for refused in (lambda: agent.decide(second, approve=True), lambda: agent.refresh_approval(first)):
        with pytest.raises(AlreadyDecided):
            await refused()
    assert await value(registry) == 1


@pytest.mark.parametrize(("now", "status"), [(1, ToolStatus.REFUSED), (2, ToolStatus.SUCCEEDED)])
async def test_a_new_run_that_refuses_or_changes_nothing_ends_the_call(registry, now, status):
    @tool(approval="changes")
    def close(counter: Counter) -> None:
        if counter.value == 1:
            raise ToolError("Shipped")
        counter.value = 2

    agent = playing(once(close, counter="c"), [close], entities=registry)
    (approval,) = await asking(agent.call("Go"))
    await set_value(registry, c=now)
    assert await agent.refresh_approval(approval) is None
    assert (statuses(agent), await value(registry)) == ([status], now)


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("purge", [False, True])
async def test_a_call_whose_root_is_gone_does_not_stay_approved(registry, options, purge):
    agent = playing([BUMP, DONE], [tool(bump, **options)], entities=registry)
    (approval,) = await asking(agent.call("Go"))
    async with registry.edit() as entities:
        entities.remove(counter := await entities.get(Counter, "c"))
    if purge:
        await registry.purge(counter.lineage_id)
    await registry.register(Counter(name="c"))
    await agent.decide(approval, approve=True)
    assert (statuses(agent), await value(registry)) == ([ToolStatus.REFUSED], 0)
    assert await status_of(agent, approval) is ApprovalStatus.SUPERSEDED


@pytest.mark.parametrize("kind", ["call", "changes"])
async def test_a_person_who_was_asked_is_asked_again_whatever_approval_when_says(registry, kind):
    guarded = tool(bump, approval=kind, approval_when=lambda counter: counter.value < 10)
    agent = playing([BUMP, DONE], [guarded], entities=registry)
    (approval,) = await asking(agent.call("Go"))
    await set_value(registry, c=50)
    await asking(agent.decide(approval, approve=True))
    assert await value(registry) == 50


@pytest.mark.parametrize("race", [False, True])
async def test_the_new_approval_has_the_approvers_edits_and_todays_values(registry, request, race):
    @tool(approval="call")
    def pay(amount: int, to: str, password: SecretStr) -> str:
        return f"{amount} {to} {password.get_secret_value() == 'hunter2'}"

    agent = playing(once(pay, amount="@c.value", to="bo", password="?"), [pay], entities=registry)
    await inside.attach(agent, c=(await registry.of_type(Counter))[0])
    (first,) = await asking(agent.call("Go"))
    if race:
        request.getfixturevalue("edit_after_check")
    else:
        await set_value(registry, c=50)
    (second,) = await asking(agent.decide(first, approve=True, arguments={"to": "cy", "password": "hunter2"}))
    assert (second.resolved_arguments["amount"], second.resolved_arguments["to"]) == (50, "cy")
    await set_value(registry, c=60)
    (third,) = await asking(agent.decide(second, approve=True))
    await agent.decide(third, approve=True)
    assert results(agent)[0].endswith("60 cy True") and "hunter2" not in repr([third, agent.turns, agent.messages])


async def test_a_new_match_of_a_search_supersedes_the_approval(registry):
    @tool(approval="changes")
    async def bump_all(entities: Entities = Context()) -> None:
        for counter in await entities.find(Counter, {"value": 0}):
            counter.value += 1

    agent = playing(once(bump_all), [bump_all], entities=registry)
    (first,) = await asking(agent.call("Go"))
    await registry.register(Counter(name="other", value=7))
    assert await agent.refresh_approval(first) == first
    await registry.register(Counter(name="new"))
    await set_value(registry, c=3)
    (second,) = await asking(agent.decide(first, approve=True))
    assert pairs(second.changed_since) == [(None, {"name": "new", "value": 0}), (0, 3)]
    await registry.register(Counter(name="newer"))
    (third,) = await asking(agent.decide(second, approve=True))
    assert len(third.changes) == 2


async def test_a_search_that_cannot_be_stored_is_checked_by_another_run():
    runs = []

    @tool(approval="changes")
    async def rename(entities: Entities = Context()) -> None:
        plan = await entities.get(Plan, "p")
        runs.append(await entities.find(Plan, {"notes.tag": object()}))
        plan.name = "renamed"

    agent = playing(once(rename), [rename], entities=EntityRegistry(MemoryStore(), [Plan]))
    for plan in Plan(), Plan(name="other"):
        await agent.entities.register(plan)
    (approval,) = await asking(agent.call("Go"))
    await agent.decide(approval, approve=True)
    assert (len(runs), statuses(agent)) == (2, [ToolStatus.SUCCEEDED])
    assert await status_of(agent, approval) is ApprovalStatus.APPROVED


class Card(Entity):
    name: Annotated[str, Key] = "k"
    text: str = ""
    limit: int = 0
    pin: SecretStr = SecretStr("")
    remarks: dict[str, str] = Field({}, exclude=True)


def write(card: Card) -> int:
    card.text = "written"
    return card.limit


async def waiting_to_write(**options):
    """Return an agent, and its approval of a call on a card that has been edited since."""
    agent = playing(once(tool(write), card="k"), [tool(write, **options)])
    card = await agent.entities.register(Card())
    (approval,) = await asking(agent.call("Go"))
    card.limit, card.pin, card.remarks = 9, SecretStr("hunter2"), {"hunter3": "hunter4"}
    await agent.entities.register(card)
    return agent, approval


@pytest.mark.parametrize("kind", ["call", "changes"])
async def test_with_merge_the_edits_are_made_on_what_was_shown_and_merged_late(kind):
    agent, approval = await waiting_to_write(approval=kind, merge=True)
    await agent.decide(approval, approve=True)
    (card,) = await agent.entities.of_type(Card)
    assert (card.text, card.limit, results(agent)) == ("written", 9, ["0"])


async def test_merge_does_not_let_an_external_tool_run_on_old_data_and_hidden_values_stay_hidden():
    agent, approval = await waiting_to_write(approval="call", merge=True, external=True)
    (second,) = await asking(agent.decide(approval, approve=True))
    assert [each.path for each in second.changed_since] == ["/limit", "/pin"] and "hunter" not in repr(second)


async def test_an_expired_approval_is_not_refreshed_and_a_new_one_has_its_own_time(registry, monkeypatch):
    agent = playing([BUMP, DONE], [tool(bump, approval="call", approval_timeout=60)], entities=registry)
    (first,) = await asking(agent.call("Go"))
    await set_value(registry, c=1)
    inside.set_clock(monkeypatch, lambda: datetime.now(UTC) + timedelta(seconds=50))
    second = await agent.refresh_approval(first)
    assert second.expires_at - first.expires_at >= timedelta(seconds=50)
    await set_value(registry, c=2)
    monkeypatch.setattr(deciding, "now", lambda: second.expires_at)
    with pytest.raises(AlreadyDecided, match="expired"):
        await agent.refresh_approval(second)


async def test_a_mode_handlers_call_asks_again(registry):
    agent = playing([], [tool(bump, approval="call")], entities=registry)

    @agent.modes("counting")
    async def counting(agent: Agent = Context()):
        (counter,) = await agent.entities.of_type(Counter)
        return str((await agent.invoke("bump", counter=counter)).result)

    await agent.modes.enter("counting")
    (first,) = await asking(agent.call("Go"))
    await set_value(registry, c=50)
    (second,) = await asking(agent.decide(first, approve=True))
    assert (await agent.decide(second, approve=True)).text == "51"


async def test_a_take_over_does_not_repeat_an_idempotent_tool_on_unseen_data(registry):
    started = asyncio.Queue()

    @tool(approval="call", idempotent=True)
    async def pay(counter: Counter) -> None:
        started.put_nowait(counter.value)
        await asyncio.Future()

    agent = playing(once(pay, counter="c"), [pay], entities=registry)
    (approval,) = await asking(agent.call("Go"))
    going_on = asyncio.create_task(agent.decide(approval, approve=True))
    assert await started.get() == 0
    await set_value(registry, c=50)
    await inside.take_over(agent)
    assert started.empty() and await status_of(agent, approval) is ApprovalStatus.SUPERSEDED
    going_on.cancel()
    await asyncio.gather(going_on, return_exceptions=True)


@pytest.mark.parametrize(("start", "end", "asks"), [(1, 9, True), (9, 1, True), (1, 2, False)])
async def test_approval_when_is_asked_before_and_after_the_run(registry, start, end, asks):
    def is_large(counter, limit: int = Context("limit"), who: Principal = Context()):
        return counter.value > limit and who.user == "ana"

    @tool(approval="changes", approval_when=is_large)
    def assign(counter: Counter, values: list[int]) -> None:
        counter.value = values.pop()

    await set_value(registry, c=start)
    agent = playing(once(assign, counter="c", values=[end]), [assign], entities=registry, context={"limit": 5})
    if asks:
        (approval,) = await asking(agent.call("Go"))
        assert approval.resolved_arguments == {"counter": {"name": "c", "value": start}, "values": [end]}
        await agent.decide(approval, approve=True)
    else:
        await agent.call("Go")
    assert await value(registry) == end


@pytest.mark.parametrize("way", ["argument", "entities", "commit"])
async def test_approval_when_cannot_edit_after_the_run(registry, way):
    async def meddle(counter, entities: Entities = Context()):
        if counter.value and way == "argument":
            counter.value = 99
        elif counter.value and way == "entities":
            (await entities.get(Counter, "c")).value = 99
        elif counter.value:
            await set_value(registry, c=99)

    @tool(approval="changes", approval_when=meddle)
    def raise_it(counter: Counter) -> Counter:
        counter.value += 1
        return counter

    agent = playing(once(raise_it, counter="c"), [raise_it], entities=registry)
    await agent.call("Go")
    expected = (0, [ToolStatus.FAILED]) if way == "commit" else (1, [ToolStatus.SUCCEEDED])
    assert (await value(registry), statuses(agent)) == expected and "99" not in results(agent)[0]


def test_approval_when_cannot_ask_for_what_nothing_injects():
    def odd(clock: datetime = Context()):
        return True

    with pytest.raises(DefinitionError, match="cannot inject datetime"):
        playing([], [tool(bump, approval_when=odd)])
