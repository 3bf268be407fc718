"""The club's members, who call tools outside any thread and edit roots by hand."""

from faults.servers import Servers, WrongAnswer

CALL = "id tool arguments status result error startedAt completedAt commit { id }"
_ERRORS = "errors { code message }"
_INVOKE = f"""mutation($name: String!, $arguments: JSON!, $key: String!) {{
  toolInvoke(name: $name, arguments: $arguments, idempotencyKey: $key) {{ toolExecution {{ {CALL} }} {_ERRORS} }} }}"""
_CREATE = f"""mutation($type: String!, $data: JSON!, $key: String!) {{
  entityCreate(type: $type, data: $data, idempotencyKey: $key) {{ commit {{ id }} {_ERRORS} }} }}"""
_PATCH = f"""mutation($id: ID!, $patch: JSON!, $key: String!) {{
  entityPatch(lineageId: $id, patch: $patch, idempotencyKey: $key) {{ commit {{ id }} {_ERRORS} }} }}"""
_LINEAGE = "query($type: String!, $key: String!) { lineage(type: $type, key: $key) { lineageId } }"
_EXECUTION = f"query($id: ID!) {{ toolExecution(id: $id) {{ {CALL} }} }}"


class Members:
    """Carries out errands, and keeps what the servers answered."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._calls: list[dict] = []
        self.edits: dict[str, dict] = {}
        """Each edit that was acknowledged, by the id of its commit."""
        self.refusals: list[str] = []
        """The errors that people's edits met. They do not end the run, so that its history is still checked."""

    async def run(self, errand: list[dict]) -> None:
        """Take the steps of one errand, one after the other."""
        for step in errand:
            if "tool" in step:
                await self._invoke(step)
                continue
            try:
                self.edits[(await self._edit(step))["commit"]["id"]] = step
            except WrongAnswer as error:
                self.refusals.append(f"The edit {step['rule']} {step['number']} was refused: {error}")
                return

    def note(self, calls: list[dict]) -> None:
        """Take in the club's calls that were made in turns."""
        self._calls += calls

    async def calls(self) -> list[dict]:
        """Return every call as it stands. A call that was still running when its client asked is read again."""
        for call in self._calls:
            if call["status"] == "RUNNING":
                call |= await self._servers.ask(_EXECUTION, id=call["id"])
        return self._calls

    async def _invoke(self, order: dict) -> None:
        arguments = {name: value for name, value in order.items() if name != "tool"}
        answer = await self._servers.ask(_INVOKE, name=order["tool"], arguments=arguments, key=str(order["number"]))
        self._calls.append(answer["toolExecution"])

    async def _edit(self, edit: dict) -> dict:
        arguments, key = edit["arguments"], f"{edit['rule']} {edit['number']}"
        if edit["rule"] == "create":
            return await self._servers.ask(_CREATE, type=arguments["type"], data=arguments["values"], key=key)
        lineage = await self._servers.ask(_LINEAGE, type=arguments["type"], key=arguments["name"])
        patch = [{"op": "replace", "path": f"/{field}", "value": value} for field, value in arguments["values"].items()]
        return await self._servers.ask(_PATCH, id=lineage["lineageId"], patch=patch, key=key)
