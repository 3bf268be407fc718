"""What the demo does when there is no model: it understands a few fixed commands."""

import json
import re

from wakeline import AgentState, Reply, Role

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
    """Call the tool that the user's command names, then report on it."""
    if state.execution.step_count:
        return Reply(
            f"{_report(state.messages[-1].text)}\n\n(No model is set, so that was a fixed command. Send: help)"
        )
    text = next((message.text for message in reversed(state.messages) if message.role is Role.USER), "")
    for _, name, pattern in _COMMANDS:
        if len(text) < 200 and (match := re.fullmatch(pattern, text.strip().rstrip("."), re.IGNORECASE)):
            arguments = {key: int(value) if key == "nights" else value for key, value in match.groupdict().items()}
            return Reply(calls=[(name, arguments)])
    return Reply(_HELP)


def _report(result: str) -> str:
    try:
        data = json.loads(result)
    except ValueError:
        return result
    trips = data if isinstance(data, list) else [data]
    stays = {trip["title"]: [f"{stop['city']} ({stop['nights']})" for stop in trip["stops"]] for trip in trips}
    return "\n".join(f"{title}: {', '.join(stops) or 'no stops yet'}" for title, stops in stays.items()) or "No trips."
