"""The names, types and labels of the metrics, on which dashboards and alerts rest.

A metric cannot gain a label either: that splits its series, so a query that divides one by another finds no match.
"""

from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from pydantic_ai.models.test import TestModel

from tests.promises.snapshots import hold_lines
from tests.server.library import new_thread, send
from tests.serving import serving, until
from wakeline import Agent, App, MemoryStore


def ring() -> None:
    pass


def line_of(family):
    """A metric's labels show only once it has counted something."""
    assert family.samples, f"Have this test do something that {family.name} counts"
    name = f"{family.name}_total" if family.type == "counter" else family.name
    labels = sorted({label for sample in family.samples for label in sample.labels} - {"le"})
    return f"{name} {family.type} {{{', '.join(labels)}}}"


async def test_the_metrics_are_as_promised():
    app = App(agents=[Agent("clerk", tools=[ring], model=TestModel())])
    async with serving(app, MemoryStore(), "default") as server:

        async def counted():
            text = (await server.http.get("/metrics")).text
            return "\nwakeline_running_turns 0" in text and text

        await send(server, await new_thread(server), "Ring")
        families = text_string_to_metric_families(await until(counted))
    ours = [each for each in families if each.name.startswith("wakeline_") and not each.name.endswith("_created")]
    hold_lines(Path(__file__).with_name("metrics.txt"), [*map(line_of, ours)])
