"""A child in an excluded field, by every way that leads to it from its parent."""

import json

from pydantic import Field
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from wakeline import Agent, App, Entity, MemoryStore, tool
from wakeline.entities.values.scalars import MASK


class Remark(Entity):
    text: str


class Applicant(Entity):
    name: str
    remarks: list[Remark] = Field([], exclude=True)


@tool(approval="changes")
def review(applicant: Applicant) -> Applicant:
    applicant.remarks[0].text = "private 2"
    applicant.remarks.append(Remark(text="private 3"))
    return applicant


OPEN = """mutation($id: ID!) {
  threadCreate(agent: "clerk", attach: [{handle: "ana", lineageId: $id}]) { thread { id } } }"""
SEND = """mutation($id: ID!) { turnStart(threadId: $id, message: "Review", wait: true) {
  turn { pendingApprovals { id resolvedArguments changes { path before after } } } } }"""
APPROVE = """mutation($id: ID!) { approvalDecide(approvalId: $id, approve: true, wait: true) {
  turn { reply changes { before after } steps { nodes { toolExecutions { result } } } } } }"""
READ = """query($id: ID!, $child: String!, $value: String!) {
  lineage(id: $id) { head {
    data entity { ... on Applicant { name } } children { nodes { child { data } } } changes { before after }
    child: blame(path: "/remarks/0") { value }  value: blame(path: "/remarks/0/text") { value } } }
  commits { nodes { changes { before after } } }
  child: resolve(reference: $child)  value: resolve(reference: $value)
  typed: __type(name: "Applicant") { fields { name } } }"""


async def test_neither_a_client_nor_the_model_is_shown_it():
    requests, answers = [], []

    async def model(messages, info):
        requests.append(repr(messages))
        yield {0: DeltaToolCall("review", json.dumps({"applicant": "@ana"}))} if len(requests) == 1 else "Done."

    clerk = Agent("clerk", tools=[review], model=FunctionModel(stream_function=model))
    async with App(entities=[Applicant], agents=[clerk]).open(store=MemoryStore()) as wakeline:

        async def ask(text, **variables):
            result = await wakeline.execute(text, variables)
            assert not result.errors
            answers.append(result.data)
            return result.data

        ana = await wakeline.entities().register(Applicant(name="Ana", remarks=[Remark(text="private 1")]))
        id = ana.lineage_id
        thread = (await ask(OPEN, id=id))["threadCreate"]["thread"]["id"]
        (approval,) = (await ask(SEND, id=thread))["turnStart"]["turn"]["pendingApprovals"]
        assert (await ask(APPROVE, id=approval["id"]))["approvalDecide"]["turn"]["reply"] == "Done."
        read = await ask(READ, id=id, child=f"@{id}.remarks[0]", value=f"@{id}.remarks[0].text")
        own = await wakeline.execute(f'{{ resolve(reference: "@{ana.remarks[0].lineage_id}.text") }}')

    assert "Ana" in requests[-1] and "private" not in f"{requests}{answers}"
    assert {each["path"]: each["after"] for each in approval["changes"]} == {"/remarks": MASK}
    head = read["lineage"]["head"]
    assert [head["child"]["value"], head["value"]["value"], read["child"], read["value"]] == [MASK] * 4
    assert {"name": "remarks"} not in read["typed"]["fields"]
    assert own.data == {"resolve": "private 2"}
