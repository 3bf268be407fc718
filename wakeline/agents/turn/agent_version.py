"""The version of an agent, by which turns that ran under the same prompt, model, settings and tools are grouped."""

import hashlib

from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.define.output import answer_format
from wakeline.agents.define.settings import named_as_config
from wakeline.agents.model.redaction import storable_name, storable_settings
from wakeline.agents.step.tool_texts import tool_text
from wakeline.records.text import compact


def agent_version(env: EnvWithAccessors) -> str:
    """Return the agent's named version, or else a digest of its template, model, settings and tools as now in force.

    Context values and credentials are left out. So are the tools that MCP servers list, since those depend on whether
    a server has answered yet. Only the agent's choice among a server's tools counts.
    """
    if env.definition.version is not None:
        return env.definition.version
    config = env.config
    config.pop("model", None)
    template = config.pop("instructions", None) or ""
    if config.get("enabled_tools") is not None:
        config["enabled_tools"] = set(config["enabled_tools"])
    output_type = config.pop("output_type", None)
    answer = "" if output_type is None else answer_format(output_type).instructions
    model = env.model
    settings = storable_settings(named_as_config(model._own_settings) | config)
    tools = env.tools
    listed = {tool for registry in tools._registries for listing in registry._listings.values() for tool in listing}
    own_tools = sorted(tool_text(tool).digest for tool in tools.values() if tool not in listed)
    choices = sorted([server._prefix, *sorted(server._only or ())] for server in tools._servers)
    text = compact([storable_name(model.model or model), settings, answer, own_tools, choices]) + template
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
