"""What is done to a release's app so that its database holds every kind of record. Extend it with the format."""

import json
from unittest.mock import patch

from tests.resolvers.history.bank import Enum, edit, finished, mutate
from tests.server.library import ERRORS, read
from tests.serving import until
from wakeline import EntityRegistry, Principal

OTHER_TENANT = "acme/é"


class Story:
    """`ids` has what the tests need to find again."""

    def __init__(self, module, server):
        self.module, self.server, self.ids = module, server, {}

    async def tell(self):
        await self.entities()
        await self.calls()
        await self.approvals()
        await self.threads()
        await self.branches()
        await self.unfinished_turns()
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

    async def branch_of(self, thread):
        return (await read(self.server, "thread", thread, "branch { id }"))["branch"]["id"]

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
