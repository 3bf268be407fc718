"""Handlers that make a `Provider` speak OpenAI's Responses API, Anthropic's Messages API or Gemini's API."""

import itertools
import json
import socket
import struct

from tests.provider import Answer, Failure, Handler


class _Typed(Handler):
    def do_POST(self):
        if self.path.partition("?")[0] == self.route and "scripted-api-key" in str(self.headers):
            super().do_POST()
        else:
            self.send_error(404)

    def _stream(self, answer):
        for number, (kind, fields) in enumerate(self.events(answer)):
            if answer.cut and kind in self.last:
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
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


class Responses(_Typed):
    model, route = "openai:gpt-6.1-terra", "/v1/responses"
    last = ("response.completed", "response.incomplete")
    reasons = {"length": "max_output_tokens"}
    error = {"code": "server_error", "message": "Overloaded", "param": None}

    @staticmethod
    def why_refused(request):
        calls, results = (
            [item["call_id"] for item in request["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        if calls != results or len(set(calls)) < len(calls):
            return "calls and results do not pair up"
        for item, following in itertools.pairwise([*request["input"], {}]):
            follows = following.get("type") in ("reasoning", "message", "function_call") and following.get("id")
            if item.get("type") == "reasoning" and not follows:
                return f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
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
        if answer.afterthought:
            items.append({"type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "signed"})
        for index, item in enumerate(items):
            at = {"output_index": index, "item_id": item["id"]}
            yield "response.output_item.added", {**at, "item": item | {"arguments": ""}}
            if item["type"] == "message":
                yield "response.output_text.delta", {**at, "content_index": 0, "delta": answer.text, "logprobs": []}
                item["content"] = [{"type": "output_text", "text": answer.text, "annotations": []}]
            elif item["type"] == "function_call":
                for half in _halves(item["arguments"]):
                    yield "response.function_call_arguments.delta", {**at, "delta": half}
                item["arguments"] = "".join(_halves(item["arguments"]))
            yield "response.output_item.done", {**at, "item": item}
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        if answer.refusal:
            at = {"output_index": len(items), "item_id": "msg_2", "content_index": 0}
            yield "response.refusal.done", {**at, "refusal": answer.refusal}
        response = response | {"status": "completed", "output": items, "usage": usage}
        if answer.finish:
            reason = self.reasons.get(answer.finish, answer.finish)
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield f"response.{response['status']}", {"response": response}


class Messages(_Typed):
    model, route = "anthropic:claude-sonnet-5-5", "/v1/messages"
    last = ("message_delta",)
    reasons = {"length": "max_tokens", "content_filter": "refusal"}
    error = {"error": {"type": "overloaded_error", "message": "Overloaded"}}

    @staticmethod
    def why_refused(request):
        waiting = []
        for message in request["messages"]:
            blocks = message["content"]
            if message["role"] not in ("user", "assistant"):
                return f"unexpected role {message['role']}"
            if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
                return "text content blocks must contain non-whitespace text"
            if blocks[-1]["type"] == "thinking":
                return "The final block in an assistant message cannot be `thinking`."
            if any(block["type"] == "thinking" and not block["signature"] for block in blocks):
                return "Invalid `signature` in `thinking` block"
            if any(block["type"] == "tool_use" and not isinstance(block["input"], dict) for block in blocks):
                return "tool_use.input: Input should be a valid dictionary"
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
        if answer.afterthought:
            deltas = [("thinking_delta", "thinking", answer.afterthought), ("signature_delta", "signature", "signed")]
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        for index, (block, deltas) in enumerate(blocks):
            yield "content_block_start", {"index": index, "content_block": block}
            for kind, key, piece in deltas:
                yield "content_block_delta", {"index": index, "delta": {"type": kind, key: piece}}
            yield "content_block_stop", {"index": index}
        reason = "tool_use" if answer.calls else "end_turn"
        ending = {"stop_reason": self.reasons.get(answer.finish, answer.finish) or reason}
        if answer.refusal:
            ending = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": answer.refusal}}
        yield "message_delta", {"delta": ending, "usage": {"output_tokens": 5}}
        yield "message_stop", {}


def _whole(arguments):
    """Gemini sends arguments as an object, so it has no way to send a part of them."""
    return {} if isinstance(arguments, str) else arguments


class Gemini(Handler):
    model = "google:gemini-3-flash-preview"
    reasons = {"length": "MAX_TOKENS", "content_filter": "SAFETY", "abort": "OTHER"}

    @staticmethod
    def why_refused(request):
        waiting = []
        previous = None
        for content in request["contents"]:
            parts = content["parts"]
            if not parts:
                return "contents.parts must not be empty"
            if previous != "user" and any("functionCall" in part for part in parts):
                return "a function call turn must come after a user turn or a function response turn"
            previous = content["role"]
            if [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] != waiting:
                return "calls and responses do not pair up"
            calls = [part for part in parts if "functionCall" in part]
            if calls and not calls[0].get("thoughtSignature"):
                return "a call lacks its signature"
            waiting = [part["functionCall"]["name"] for part in calls]
        return "unanswered call" if waiting else None

    def do_POST(self):
        answer = self.server.provider._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if not isinstance(answer, Failure):
            self._begin(200, {"Content-Type": "text/event-stream"})
            self._stream(Answer(answer) if isinstance(answer, str) else answer)
            return
        # This API says in the body what others say with a status or a header.
        kind = "type.googleapis.com/google.rpc."
        details = [{"@type": f"{kind}RetryInfo", "retryDelay": delay} for delay in answer.headers.values()]
        details += [{"@type": f"{kind}ErrorInfo", "reason": answer.code}] if answer.code else []
        status = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}.get(
            answer.status, "UNAVAILABLE"
        )
        error = {"code": answer.status, "message": answer.message, "status": status, "details": details}
        self._begin(answer.status, {"Content-Type": "application/json"})
        self.wfile.write(json.dumps({"error": error}).encode())

    def _stream(self, answer):
        if answer.refusal:
            feedback = {"blockReason": "SAFETY", "blockReasonMessage": answer.refusal}
            self.wfile.write(f"data: {json.dumps({'promptFeedback': feedback})}\r\n\r\n".encode())
            return
        parts = [{"text": answer.reasoning, "thought": True}] * bool(answer.reasoning)
        parts += [{"text": answer.text}] * bool(answer.text)
        parts += [
            {"functionCall": {"name": tool, "args": _whole(arguments)}, "thoughtSignature": "c2lnbmVk"}
            for tool, arguments in answer.calls
        ]
        parts += [{"text": answer.afterthought, "thought": True}] * bool(answer.afterthought)
        for part in parts:
            self._chunk({"content": {"role": "model", "parts": [part]}})
        if not answer.cut:
            usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
            self._chunk({"finishReason": self.reasons.get(answer.finish, answer.finish) or "STOP"}, usageMetadata=usage)

    def _chunk(self, candidate, **fields):
        chunk = {"candidates": [candidate], "modelVersion": "gemini-3-flash-preview", **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())


class Template(Handler):
    """Chat Completions in front of an open model, whose chat template is as strict as Mistral's and Qwen's together."""

    model = "openai-chat:open-model"

    @staticmethod
    def why_refused(request):
        messages = request["messages"]
        if any(message["role"] == "system" for message in messages[1:]):
            return "System message must be at the beginning."
        spoken = [
            each["role"] for each in messages if each["role"] in ("user", "assistant") and "tool_calls" not in each
        ]
        if any(role != ("user", "assistant")[index % 2] for index, role in enumerate(spoken)):
            return "Conversation roles must alternate user/assistant/user/assistant/..."
        return Handler.why_refused(request)
