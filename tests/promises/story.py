"""What is done to a release's app so that its database holds every kind of record. Extend it with the format."""

import asyncio
import json
from contextlib import asynccontextmanager
from unittest.mock import patch

from tests.resolvers.history.bank import Enum, edit, finished, mutate
from tests.server.library import ERRORS, read
from tests.serving import until
from wakeline import Agent, Budget, EntityRegistry, Principal
from wakeline.tools.call.approval_gate import ApprovalGate

OTHER_TENANT = "acme/é"
MAX_MODEL_BYTES = 20_000
TEXT = "".join(f"Line {number} of a paper that is long enough to be stored in chunks.\n" for number in range(80))


class Story:
    """`ids` has what the tests need to find again. `elsewhere` is the app, opened as if by another process."""

    def __init__(self, module, server, elsewhere):
        self.module, self.server, self.elsewhere, self.ids = module, server, elsewhere, {}

    async def tell(self):
        await self.late_secret()
        await self.entities()
        await self.calls()
        await self.approvals()
        await self.threads()
        await self.branches()
        await self.long_values()
        await self.secrets()
        await self.receipts()
        await self.collisions()
        await self.superseded_approvals()
        await self.other_agents()
        await self.requests()
        await self.unfinished_turns()
        await self.waiting_approvals()
        await self.older_classes()

    async def do(self, name, fields="", /, **arguments):
        payload = await mutate(self.server, name, f"{fields} {ERRORS}", **arguments)
        assert not payload["errors"], (name, payload)
        return payload

    async def account(self, name, **data):
        made = await self.do("entityCreate", "lineage { id }", type="Account", data={"name": name, **data})
        self.ids[name] = made["lineage"]["id"]
        return self.ids[name]

    async def thread(self, agent="teller", **options):
        return (await self.do("threadCreate", "thread { id }", agent=agent, **options))["thread"]["id"]

    async def turn(self, thread, *steps, wait=True, **options):
        fields = "turn { id pendingApprovals { id } }"
        started = await self.do("turnStart", fields, threadId=thread, message=json.dumps(steps), wait=wait, **options)
        return started["turn"]

    async def decide(self, turn, approve=True, **options):
        (approval,) = turn["pendingApprovals"]
        await self.do("approvalDecide", approvalId=approval["id"], approve=approve, wait=True, **options)

    async def stalled(self, thread, name, *first):
        """A turn that has taken its first steps, and is inside a tool that does not return."""

        async def stuck():
            found = await read(self.server, "turn", turn["id"], "steps { nodes { toolExecutions { tool } } }")
            return any(step["toolExecutions"] == [{"tool": "stall"}] for step in found["steps"]["nodes"])

        self.module.STUCK.add(name)
        turn = await self.turn(thread, *first, ["stall", {"name": name}], wait=False)
        await until(stuck)
        return turn

    @asynccontextmanager
    async def holding(self, name, work):
        """Run a block while some work is inside a tool that holds at the account of this name."""
        self.module.STUCK.add(name)
        task = asyncio.create_task(work)
        await until(lambda: name in self.module.HELD)
        yield
        self.module.STUCK.remove(name)
        await task

    async def invoke(self, tool, key=None, /, **arguments):
        done = await self.do(
            "toolInvoke", "toolExecution { error }", name=tool, arguments=arguments, idempotencyKey=key
        )
        assert done["toolExecution"] == {"error": None}, done

    async def branch_of(self, thread):
        return (await read(self.server, "thread", thread, "branch { id }"))["branch"]["id"]

    async def late_secret(self):
        """A new secret has all earlier calls and threads encrypted. This comes first, so that the others are not."""
        await self.invoke("read", size=1)
        async with EntityRegistry(self.server.runtime.store, [self.module.Locker]).edit() as entities:
            await entities.find(self.module.Locker)

    async def entities(self):
        app, registry = self.module, self.server.runtime.registry
        await registry.register(app.Sample())
        with patch(
            "wakeline.registry.commit.commit._MOST_RECORDS", 50
        ):  # So that this one is written ahead of its commit.
            large = await self.account("large", cards=[{"label": str(number)} for number in range(70)])
        await edit(self.server, large, **{"cards/40/label": "forty"})
        await edit(self.server, await self.account("long", cards=[{"label": "-"}] * 800), **{"cards/500/label": "late"})
        await self.account("small", cards=[{"label": "moved"}, {"label": "stays"}])
        async with registry.edit(author="ana", message="Fill a wallet") as entities:
            small, (a, b, c) = await entities.get(app.Account, "small"), (app.Card(label=each) for each in "abc")
            entities.add(app.Wallet(account=small.ref(), main=small.cards.pop(0), pair=(a,), loose={b}, named={"c": c}))
        await self.do("entityImport", type="Account", records=[{"name": "imported"}])
        await self.do("entityDelete", lineageId=await self.account("deleted"))
        await self.do("entityPurge", lineageId=await self.account("purged", cards=[{"label": "private"}]))
        await self.do("commitRevert", commitId=await edit(self.server, await self.account("reverted"), memo="Oops"))
        other = EntityRegistry(self.server.runtime.store, [app.Diary], principal=Principal("ana", OTHER_TENANT))
        await other.register(app.Diary(user="ana"))

    async def older_classes(self):
        diary, runtime = self.module.first_diary(), self.server.runtime
        await EntityRegistry(runtime.store, [type(diary)], principal=Principal("bo")).register(diary)
        self.ids["old diary"] = diary.lineage_id

    async def calls(self):
        attach = [{"handle": "mine", "lineageId": await self.account("main", memo="First")}]
        thread = await self.thread(title="Calls", attach=attach, context={"language": "Norsk"})
        copy = ["write_memo", {"account": "small", "memo": "@mine.memo"}]
        turn = await self.turn(thread, ["deposit", {"account": "@mine", "amount": 13}], copy, ["mail", {"text": "Hi"}])
        self.ids["turn to undo"] = turn["id"]
        await edit(self.server, self.ids["main"], memo="Later")
        blocked = ["deposit", {"account": "main", "amount": 666}]
        await self.turn(thread, ["refuse", {}], blocked, "Cut", context={"language": "Dansk"})
        await self.turn(thread, *[["crash", {}]] * 3)
        await self.account("shared")
        deposit = ["deposit", {"account": "shared", "amount": 1}]
        undone = await self.turn(thread, ["helper", {"prompt": json.dumps([deposit, ["mail", {"text": "Hi"}]])}])
        await self.do("turnRevert", turnId=undone["id"])
        await self.stalled(thread, "rolled back", deposit)
        await self.turn(thread, whenBusy=Enum("ROLLBACK"))

    async def approvals(self):
        thread, _ = await self.thread(), await self.account("guarded")
        charge = ["charge", {"account": "guarded", "amount": 77}]
        await self.decide(await self.turn(thread, charge))
        await self.decide(await self.turn(thread, charge), False, reason="Twice")
        await self.do("turnCancel", turnId=(await self.turn(thread, charge))["id"])
        asked = await self.turn(thread, ["set_pin", {"account": "guarded", "pin": "1111"}])
        await self.decide(asked, arguments={"account": "guarded", "pin": "2222"})
        await finished(self.server, await self.turn(thread, ["hurry", {}]))

    async def threads(self):
        thread = await self.thread(attach=[{"handle": "old", "lineageId": self.ids["small"]}])
        update = """mutation($id: ID!) { threadUpdate(threadId: $id, title: "Settings", detach: ["old"],
          config: {instructions: "Be brief", enabledTools: ["mail"], historyLimit: 9}) { errors { message } } }"""
        assert await self.server.one(update, id=thread) == {"errors": []}
        await self.do("threadSetState", threadId=thread, data={"tab": ["soup"]}, version=3)
        await self.do("messageAdd", threadId=thread, text="A note", role=Enum("SYSTEM"))
        self.ids["repeating thread"] = thread
        await self.turn(await self.thread("critic"), '{"stars": 4}')
        talk = await self.thread("talker")
        await self.turn(talk)
        await self.turn(talk)
        await self.do("threadSetMode", threadId=talk, mode="aside")
        await self.turn(talk)
        await self.turn(gone := await self.thread(title="Private"))
        await self.do("threadDelete", threadId=gone)

    async def branches(self):
        await self.account("drafted")
        deposit, memo = ["deposit", {"account": "drafted", "amount": 5}], ["write_memo", {"account": "drafted"}]
        await self.turn(draft := await self.thread(draft=True), deposit)
        await self.do("branchMerge", branchId=await self.branch_of(draft))
        await self.turn(draft, [memo[0], memo[1] | {"memo": "From the draft"}])
        self.ids["branch to merge"] = branch = await self.branch_of(draft)
        await self.do("entityCreate", type="Account", data={"name": "born on a branch"}, branchId=branch)
        await edit(self.server, self.ids["drafted"], balance=200)
        fork = (await self.do("threadFork", "thread { id }", threadId=draft))["thread"]["id"]
        await self.turn(fork, deposit)
        await self.turn(discarded := await self.thread(draft=True), deposit)
        await self.do("branchDiscard", branchId=await self.branch_of(discarded))
        await self.account("unmerged")
        await self.turn(undone := await self.thread(draft=True), ["deposit", {"account": "unmerged", "amount": 5}])
        merged = await self.do("branchMerge", "commit { id }", branchId=await self.branch_of(undone))
        await self.do("commitRevert", commitId=merged["commit"]["id"])

    async def long_values(self):
        data = {"title": "paper", "text": TEXT, "scores": [0] * 24}
        made = await self.do("entityCreate", "lineage { id }", type="Paper", data=data)
        self.ids["paper"] = made["lineage"]["id"]
        for number in range(12):  # So many that the blame marks go on in the chunks.
            await edit(self.server, self.ids["paper"], **{f"scores/{2 * number}": number + 1})
        await self.invoke("revise", paper="paper", old="Line 10 ", new="Line ten ")
        proposal = ["propose", {"paper": "paper", "old": "Line 20 ", "new": "Line twenty "}]
        await self.decide(await self.turn(await self.thread(), proposal))

    async def secrets(self):
        data = {"name": "vault", "master": "sesame", "notes": TEXT, "codes": [{"value": "sesame"}] * 64}
        made = await self.do("entityCreate", "lineage { id }", type="Vault", data=data)
        self.ids["vault"] = made["lineage"]["id"]
        await edit(self.server, self.ids["vault"], master="open sesame")
        await self.invoke("unlock", "unlock", password="sesame", amount=13)
        unlock = ["unlock", {"password": "sesame", "amount": 13}]
        await self.turn(await self.thread(), unlock)
        await self.turn(await self.thread(), ["helper", {"prompt": json.dumps([unlock])}])

    async def receipts(self):
        same = [{"op": "replace", "path": "/balance", "value": 100}]
        await self.do("entityPatch", lineageId=await self.account("unchanged"), patch=same, idempotencyKey="same")
        made = await self.do("entityCreate", "lineage { id }", type="Account", data={"name": "x"}, idempotencyKey="x")
        await self.do("entityPurge", lineageId=made["lineage"]["id"])

    async def collisions(self):
        for name in ("contended", "wired", "refunded"):
            await self.account(name)
        await self.invoke("enrol", name="enrolled")
        await self.invoke("match", account="enrolled", other="unchanged")
        deposit = (
            'mutation { toolInvoke(name: "deposit", arguments: {account: "contended", amount: 1}) { __typename } }'
        )
        async with self.holding("contended", self.turn(await self.thread(), ["count_up", {"account": "contended"}])):
            assert not (await self.elsewhere.execute(deposit)).errors
        async with self.holding("wired", self.turn(await self.thread(), ["wire", {"account": "wired"}])):
            await edit(self.server, self.ids["wired"], memo="Mine")
        self.module.STUCK.add("refunded")
        turn = await self.turn(await self.thread(), ["refund", {"account": "refunded"}], wait=False)
        self.ids["turn that holds leases"] = turn["id"]
        await until(lambda: "refunded" in self.module.HELD)

    async def superseded_approvals(self):
        """The data changes before a decision, before a refresh and after a decision. The last approval waits."""

        async def waiting():
            return await read(self.server, "turn", turn["id"], "id pendingApprovals { id }")

        async def edit_first(gate, confirm=ApprovalGate.confirm):
            if gate.is_approved:
                await edit(self.server, id, balance=50)
            return await confirm(gate)

        id = await self.account("settled")
        turn = await self.turn(await self.thread(), ["settle", {"account": "settled"}])
        await edit(self.server, id, memo="One")
        await self.decide(turn)
        await edit(self.server, id, memo="Two")
        await self.do("approvalRefresh", approvalId=(await waiting())["pendingApprovals"][0]["id"])
        with patch.object(ApprovalGate, "confirm", edit_first):
            await self.decide(await waiting())
        self.ids["more approvals"] = {"settled": (await waiting())["pendingApprovals"][0]["id"]}

    async def other_agents(self):
        await self.account("consulted")
        prompt = json.dumps([["wire", {"account": "consulted"}]])
        steps = ["consult", {"prompt": prompt}], ["tell", {"thread": await self.thread()}]
        self.ids["turn with a guest"] = (await self.turn(await self.thread(), *steps))["id"]
        await self.invoke("consult", prompt="Hello")

    async def requests(self):
        thread = await self.thread("reader", attach=[{"handle": "mine", "lineageId": self.ids["unchanged"]}])
        self.ids["shortened thread"] = thread
        for message in ("Read", "Read", *(letter * 2000 for letter in "wxyz")):
            await self.do("turnStart", threadId=thread, message=message, wait=True)
        await self.do("threadSetMode", threadId=thread, mode="apart")
        await self.turn(thread)
        await self.turn(await self.thread(), ["read", {"size": MAX_MODEL_BYTES + 1}])
        self.module.BUDGETS.append(Budget(per="thread", period="day", tokens=1))
        await self.turn(await self.thread(), *[["read", {"size": 1}]] * 2)
        self.module.BUDGETS.clear()

    async def waiting_approvals(self):
        for name in ("signed", "topped up", "noted", "audited"):
            await self.account(name)
        await self.account("locked", pin="sesame")
        await self.do("entityCreate", type="Paper", data={"title": "proposed", "text": TEXT})
        attach = [{"handle": "theirs", "lineageId": await self.account("quoted", memo="As they said")}]
        calls = {
            "proposed": ["propose", {"paper": "proposed", "old": "Line 30 ", "new": "Line thirty "}],
            "signed": ["sign", {"account": "signed", "memo": "@theirs.memo"}],
            "topped up": ["top_up", {"account": "topped up"}],
            "admitted": ["admit", {"name": "admitted"}],
            "locked": ["charge", {"account": "locked", "amount": 6}],
            "noted": ["charge", {"account": "noted", "amount": 78}],
        }
        turns = {name: await self.turn(await self.thread(attach=attach), call) for name, call in calls.items()}
        parameters = {"account": self.ids["audited"], "other": await self.thread()}
        await self.do("threadSetMode", threadId=(moded := await self.thread()), mode="audit", parameters=parameters)
        turns["audited"] = await self.turn(moded)
        self.ids["more approvals"] |= {name: turn["pendingApprovals"][0]["id"] for name, turn in turns.items()}

    async def after_the_server(self, store):
        """A script's turn, whose charges no server has posted to the ledger."""
        await Agent("teller", driver=self.module.obeying, entities=EntityRegistry(store, [])).call("Hello")

    async def unfinished_turns(self):
        for name in ("plain", "till", "delegated", "pinned", "cut off"):
            await self.account(name)
        turns = {"plain": await self.turn(plain := await self.thread(), ["charge", {"account": "plain", "amount": 3}])}
        self.ids["queued turn"] = (await self.turn(plain, wait=False))["id"]
        await self.do("threadSetMode", threadId=(moded := await self.thread()), mode="tidy")
        await self.turn(moded)
        turns["till"] = await self.turn(moded)
        prompt = json.dumps([["charge", {"account": "delegated", "amount": 5}]])
        turns["delegated"] = await self.turn(await self.thread(), ["helper", {"prompt": prompt}])
        turns["pinned"] = await self.turn(await self.thread(), ["set_pin", {"account": "pinned", "pin": "3333"}])
        self.ids["approvals"] = {name: turn["pendingApprovals"][0]["id"] for name, turn in turns.items()}
        deposit = ["deposit", {"account": "cut off", "amount": 1}]
        self.ids["turn that was cut off"] = (await self.stalled(await self.thread(), "cut off", deposit))["id"]
