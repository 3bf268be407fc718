"""The names and types of the metrics, on which dashboards and alerts rest."""

import re
from pathlib import Path

from tests.promises.snapshots import hold_lines
from tests.serving import serving
from wakeline import MemoryStore, demo


async def test_the_metrics_are_as_promised():
    async with serving(demo.app, MemoryStore(), "default") as server:
        text = (await server.http.get("/metrics")).text
    lines = re.findall(r"^# TYPE (wakeline_\w+(?<!_created) \w+)$", text, re.MULTILINE)
    hold_lines(Path(__file__).with_name("metrics.txt"), lines)
