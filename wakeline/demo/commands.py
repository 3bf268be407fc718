"""A script that stands in for the model when none is set, and understands a few fixed commands."""

import json
import re

from wakeline import AgentState, Reply, Role

# Each command has an example, the tool to call, and a pattern whose groups are the tool's arguments.
_COMMANDS = [
    (
        "add Osaka to Japan for 2 nights",
        "add_stop",
        r"add (?P<city>.+?) to (?P<trip>.+?) for (?P<nights>-?\d+) nights?",
    ),
    (
        "set Kyoto in Japan to 5 nights",
        "set_nights",
        r"set (?P<city>.+?) in (?P<trip>.+?) to (?P<nights>-?\d+) nights?",
    ),
    ("remove Porto from Portugal", "remove_stop", r"remove (?P<city>.+?) from (?P<trip>.+)"),
    ("mail Japan to me@example.com", "mail_itinerary", r"mail (?P<trip>.+?) to (?P<to>\S+)"),
    ("create Italy", "create_trip", r"create (?P<title>.+)"),
    ("list trips", "list_trips", r"(?:list|show)(?: trips)?"),
]
EXAMPLES = [example for example, _, _ in _COMMANDS]
_HELP = "\n".join(
    [
        "No model is set: name one with `--model` or `WAKELINE_MODEL`.",
        "Until then I understand only commands like these:",
        *(f"- {each}" for each in EXAMPLES),
    ]
)


def obey(state: AgentState) -> Reply:
    """In a turn's first step, call the tool that the user's command names. In the next step, report its result."""
    if state.execution.step_count:
        report = _report(state.messages[-1].text)
        return Reply(f"{report}\n\n(No model is set, so that was a fixed command. Send: help)")
    text = _last_user_text(state)
    if len(text) >= 200:  # The patterns would be slow on long text.
        return Reply(_HELP)
    command = text.strip().rstrip(".")
    for _, name, pattern in _COMMANDS:
        if match := re.fullmatch(pattern, command, re.IGNORECASE):
            arguments = match.groupdict()
            if "nights" in arguments:
                arguments["nights"] = int(arguments["nights"])
            return Reply(calls=[(name, arguments)])
    return Reply(_HELP)


def _last_user_text(state: AgentState) -> str:
    for message in reversed(state.messages):
        if message.role is Role.USER:
            return message.text
    return ""


def _report(result: str) -> str:
    """Return a line for each trip in a tool's JSON result. Return other text, such as an error, unchanged."""
    try:
        data = json.loads(result)
    except ValueError:
        return result
    trips = data if isinstance(data, list) else [data]
    lines = []
    for trip in trips:
        stops = ", ".join(f"{stop['city']} ({stop['nights']})" for stop in trip["stops"])
        lines.append(f"{trip['title']}: {stops or 'no stops yet'}")
    return "\n".join(lines) or "No trips."
