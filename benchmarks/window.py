"""The CPU of a turn on a long thread whose model has a small window, through the real OpenAI client."""

import json
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from wakeline import Agent, App

WINDOW = 8_000
CREATE = 'mutation { threadCreate(agent: "agent") { thread { id } } }'
START = 'mutation($id: ID!) { turnStart(threadId: $id, message: "Read the report.", wait: true) { turn { status } } }'


async def report() -> str:
    """Give 6,000 bytes."""
    return "word " * 1_200


class Provider(BaseHTTPRequestHandler):
    """Calls the tool once a turn, and refuses a request of over `WINDOW` tokens without naming that figure."""

    refusals = 0

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if len(body) > 4 * WINDOW:
            Provider.refusals += 1
            return self.answer(400, json.dumps({"error": {"code": "context_length_exceeded", "message": "Too long."}}))
        request = json.loads(body)
        choice = {"index": 0, "delta": {"content": "word " * 40}, "finish_reason": "stop"}
        if "tools" in request and request["messages"][-1]["role"] == "user":
            call = {"index": 0, "id": "c", "type": "function", "function": {"name": "report", "arguments": "{}"}}
            choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        chunk = {"id": "x", "created": 1, "model": "small", "object": "chat.completion.chunk", "choices": [choice]}
        return self.answer(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if status == 200 else "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


async def measure(url, turns=1_000, rounds=30):
    """Mean milliseconds of the event loop's CPU, summaries included. The long thread and new ones take turns."""

    async def new_thread(earlier_turns):
        id = (await opened.execute(CREATE)).data["threadCreate"]["thread"]["id"]
        for _ in range(earlier_turns):
            await timed(id)
        return id

    async def timed(id):
        began = time.thread_time()
        result = await opened.execute(START, {"id": id})
        assert result.data["turnStart"]["turn"]["status"] == "COMPLETED", result
        return 1000 * (time.thread_time() - began)

    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        provider = OpenAIProvider(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")
        app = App(agents=[Agent(model=OpenAIChatModel("small", provider=provider), tools=[report])])
        async with provider.client, app.open(mongo_url=url) as opened:
            long = await new_thread(turns)
            refusals = Provider.refusals
            pairs = [(await timed(await new_thread(9)), await timed(long)) for _ in range(rounds)]
        server.shutdown()
    tenth, late = map(statistics.mean, zip(*pairs, strict=True))
    return {"tenth turn": tenth, f"after {turns} turns": late, "ratio": late / tenth, "refusals": refusals}
