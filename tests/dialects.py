"""Handlers that make a `Provider` speak OpenAI's Responses API or Anthropic's Messages API."""

import json
import socket
import struct

from tests.provider import Handler


class _Typed(Handler):
    def do_POST(self):
        if self.path.partition("?")[0] == self.route and "scripted-api-key" in str(self.headers):
            super().do_POST()
        else:
            self.send_error(404)

    def _stream(self, answer):
        for number, (kind, fields) in enumerate(self.events(answer)):
            if answer.cut and kind == self.last:
                return
            self._send(kind, sequence_number=number, **fields)
            if answer.breaks and self.is_in_call(kind, fields):
                self._break(answer.breaks)
                return

    def _break(self, how):
        if how == "error":
            self._send("error", **self.error)
        elif how == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def _send(self, kind, **fields):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())


def _halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


class Responses(_Typed):
    model, route = "openai:gpt-6.1-terra", "/v1/responses"
    last, error = "response.completed", {"code": "server_error", "message": "Overloaded", "param": None}

    @staticmethod
    def why_refused(request):
        calls, results = (
            [item["call_id"] for item in request["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        if calls != results or len(set(calls)) < len(calls):
            return "calls and results do not pair up"
        return None

    def is_in_call(self, kind, fields):
        return kind == "response.function_call_arguments.delta"

    def events(self, answer):
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-6.1-terra", "output": []}
        yield "response.created", {"response": response | {"status": "in_progress"}}
        items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "signed"}] * bool(
            answer.reasoning
        )
        items += [{"type": "message", "id": "msg_1", "role": "assistant", "content": []}] * bool(answer.text)
        items += [
            {"type": "function_call", "id": f"fc_{at}", "call_id": f"c{at}", "name": tool, "arguments": arguments}
            for at, (tool, arguments) in enumerate(answer.calls)
        ]
        for index, item in enumerate(items):
            at = {"output_index": index, "item_id": item["id"]}
            yield "response.output_item.added", {**at, "item": item | {"arguments": ""}}
            if item["type"] == "message":
                yield "response.output_text.delta", {**at, "content_index": 0, "delta": answer.text, "logprobs": []}
                item["content"] = [{"type": "output_text", "text": answer.text, "annotations": []}]
            elif item["type"] == "function_call":
                for half in _halves(item["arguments"]):
                    yield "response.function_call_arguments.delta", {**at, "delta": half}
                item["arguments"] = json.dumps(item["arguments"])
            yield "response.output_item.done", {**at, "item": item}
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        yield "response.completed", {"response": response | {"status": "completed", "output": items, "usage": usage}}


class Messages(_Typed):
    model, route = "anthropic:claude-sonnet-5-5", "/v1/messages"
    last, error = "message_delta", {"error": {"type": "overloaded_error", "message": "Overloaded"}}

    @staticmethod
    def why_refused(request):
        waiting = []
        for message in request["messages"]:
            blocks = message["content"]
            if message["role"] not in ("user", "assistant"):
                return f"unexpected role {message['role']}"
            if [block.get("tool_use_id") for block in blocks[: len(waiting)]] != waiting:
                return "results must come first after their calls"
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        return "unanswered call" if waiting else None

    def is_in_call(self, kind, fields):
        return "partial_json" in fields.get("delta", {})

    def events(self, answer):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5", "content": []}
        if self.server.provider.requests[-1].get("thinking", {}).get("block_binding"):
            dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "messages.1.content.0"}
            message["input_transformations"] = [dropped]
        yield "message_start", {"message": message | {"usage": {"input_tokens": 10, "output_tokens": 1}}}
        blocks = []
        if answer.reasoning:
            deltas = [("thinking_delta", "thinking", answer.reasoning), ("signature_delta", "signature", "signed")]
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if answer.text:
            blocks.append(({"type": "text", "text": ""}, [("text_delta", "text", answer.text)]))
        for at, (tool, arguments) in enumerate(answer.calls):
            deltas = [("input_json_delta", "partial_json", half) for half in _halves(arguments)]
            blocks.append(({"type": "tool_use", "id": f"toolu_{at}", "name": tool, "input": {}}, deltas))
        for index, (block, deltas) in enumerate(blocks):
            yield "content_block_start", {"index": index, "content_block": block}
            for kind, key, piece in deltas:
                yield "content_block_delta", {"index": index, "delta": {"type": kind, key: piece}}
            yield "content_block_stop", {"index": index}
        reason = "tool_use" if answer.calls else "end_turn"
        yield "message_delta", {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}}
        yield "message_stop", {}
