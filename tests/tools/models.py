from typing import Annotated

from wakeline import Entity, Key


class Task(Entity):
    title: str
    hours: int = 1


class Phase(Entity):
    tasks: list[Task] = []


class Project(Entity):
    name: Annotated[str, Key]
    budget: int = 100
    lead: str = "ana"
    phases: list[Phase] = []
    notes: dict[str, int] = {}
