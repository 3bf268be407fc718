"""Random edits, moves, deletions, reverts, forks and merges, checked against `reference` after each one.

WAKELINE_TEST_HISTORIES sets how many histories are run on each store.
"""

import os
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from tests.entities.models import Folder
from tests.entities.strategies import exact, put, take_out, walk
from tests.registry.editing import fork, last
from tests.registry.reference import Overlay, ThreeWay, blamed, cells, doubled, facts, forest_of, repeats
from wakeline import ConflictError, ConflictPolicy, EntityRegistry, MemoryStore, Principal

STEPS = 40


@dataclass
class Line:
    """The main data or a branch, with the model of what it should hold."""

    registry: EntityRegistry
    model: Overlay
    parent: "Line | None" = None
    moments: list = field(default_factory=list)
    """The roots that this line held at each commit, with the commit's position in the store's order."""


@dataclass
class Made:
    id: str
    line: Line
    before: dict
    after: dict
    stands_on: Line
    undid: "Made | None" = None
    undone_by: "Made | None" = None


class History:
    def __init__(self, store, tenant, seed, seen):
        self.cold = lambda: EntityRegistry(store, [Folder], principal=Principal("ana", tenant))
        self.random, self.seen = Random(seed), seen
        self.lines = [Line(self.cold(), Overlay())]
        self.commits, self.versions, self.root_ids = [], {}, {}
        self.numbers = iter(range(1, 10**6))

    async def run(self):
        steps = [self.edit] * 9 + [self.revert] * 4 + [self.merge] * 4 + [self.fork] * 2
        for _ in range(STEPS):
            step = self.random.choice(steps if self.commits else [self.edit])
            await self.check(await step(self.random.choice([self.lines[0], *self.lines[-3:]])))
        for line in self.lines:
            line.registry = await self.cold().branch(line.registry.id) if line.parent else self.cold()
            await self.check(line, blames=12)
        registry = self.cold()
        for ecs_id, form in self.versions.items():
            assert exact(await registry.get(ecs_id)) == form, "an old version reads differently"

    async def check(self, line, blames=2):
        roots, expected = await line.registry.of_type(Folder), line.model.roots()
        uncertain = line.model.uncertain()
        roots = sorted((root for root in roots if root.name not in uncertain), key=lambda root: root.name)
        assert forest_of(roots) == {name: tree for name, tree in expected.items() if name not in uncertain}
        for root in roots:
            assert self.versions.setdefault(root.ecs_id, exact(root)) == exact(root)
        folders = [(root, folder) for root in roots for folder in walk(root)]
        for root, folder in self.random.sample(folders, min(blames, len(folders))):
            cell = expected[root.name][folder.name]
            # A lineage id also shows that the folder is found where it is.
            subject = folder.ecs_id if line.model.tangled() else folder.lineage_id
            for path, value in cell.values.items():
                found = await line.registry.blame(subject, path)
                assert (found.value, found.commit.id) == (value, cell.blame[value]), f"blame of {folder.name}{path}"

    async def committed(self, line, before, after, donor=None):
        commit = await last(line.registry)
        after = blamed(after, commit.id, before, donor or {})
        names = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        before, after = ({name: side[name] for name in names & side.keys()} for side in (before, after))
        line.model.commit(before, after)
        self.root_ids |= {name: after[name][name].lineage_id for name in sorted(after)}
        self.commits.append(Made(commit.id, line, before, after, line))
        for each in self.lines:
            each.moments += [] if each.model.uncertain() else [(commit.order, each.model.roots())]
        return self.commits[-1]

    def change(self, entities, roots, loaded, uncertain):
        random, label = self.random, f"f{next(self.numbers)}"
        folders = [folder for root in roots for folder in walk(root)]
        kind = random.choice(["root", "add", "add", "set", "set", "log", "move", "move", "promote", "remove"])
        if kind == "root" or not folders:
            roots.append(entities.add(Folder(name=label, items=[Folder(name=f"{label}a"), Folder(name=f"{label}b")])))
            return
        folder = random.choice(folders)
        others = [each for each in folders if each not in list(walk(folder))]
        # Removing a stored child takes it out of its parent, even if it was made a root and put back meanwhile.
        if folder.name in uncertain or (folder in roots and folder.name in cells(loaded).keys() - loaded.keys()):
            kind = "set"
        if kind == "add":
            put(folder, Folder(name=label), random.randrange(60))
        elif kind == "set":
            folder.size = next(self.numbers)
        elif kind == "log":
            folder.log.append(label)
        elif kind == "remove" or (others and (kind == "move" or folder not in roots)):
            if folder in roots:
                roots.remove(folder)
                entities.remove(folder)
            take_out(roots, folder)
            if kind == "move":
                put(random.choice(others), folder, random.randrange(60))
            elif kind == "promote":
                roots.append(entities.add(folder))

    async def edit(self, line):
        visible = line.model.roots()
        names = sorted(visible.keys() - line.model.uncertain())
        before = {name: visible[name] for name in self.random.sample(names, min(2, len(names)))}
        if doubled(before):
            return line
        try:
            async with line.registry.edit() as entities:
                roots = [await entities.get(Folder, tree[name].lineage_id) for name, tree in before.items()]
                for _ in range(self.random.randint(1, 2)):
                    self.change(entities, roots, before, line.model.uncertain())
                after = forest_of(roots)
        except ConflictError:
            assert line.model.tangled(), "an edit of the heads was refused"
            return line
        if after != before:
            await self.committed(line, before, after)
        return line

    async def fork(self, line):
        model = Overlay(line.model)
        if line.moments and self.random.random() < 0.6:
            order, roots = self.random.choice(line.moments[-8:])
            # Of a branch's past, the store cannot tell whether a child there hid a root of the parent's.
            later = line.model.roots().keys() - (cells(roots).keys() if line.parent else set())
            names = [name for name in sorted(roots.keys() | later) if self.random.random() < 0.8]
            registry = await fork(line.registry, [self.root_ids[name] for name in names], order)
            for name in names:
                model.pin(name, roots.get(name))
            self.seen["pinned fork"] += 1
        else:
            registry = await line.registry.branch()
        self.lines.append(Line(registry, model, line))
        return self.lines[-1]

    async def merge(self, line):
        if line.parent is None:
            return await self.edit(line)
        base, incoming = line.model.draft()
        target = line.parent.model
        if target.tangled() or doubled(base) or doubled(incoming) or repeats(base, target.roots(), incoming):
            return line.parent
        report = await line.registry.merge(on_conflict=(policy := self.policy()))
        if report.ok:
            line.model.empty()
        for made in self.commits if report.commit else ():
            made.stands_on = line.parent if made.stands_on is line else made.stands_on
        await self.merged("merge", line.parent, base, incoming, policy, report)
        await self.check(line, blames=0)
        return line.parent

    async def revert(self, _):
        made = self.random.choice(self.commits[-6:])
        line = made.stands_on
        if line.model.tangled() or repeats(made.after, line.model.roots(), made.before):
            return line
        report = await made.line.registry.revert(made.id, on_conflict=(policy := self.policy()))
        if made.undone_by:
            assert (report.ok, report.commit) == (True, None)
        elif undo := await self.merged("revert", line, made.after, made.before, policy, report):
            undo.undid, stands = made, True
            while undo.undid and undo.undid.undone_by is (None if stands else undo):
                undo.undid.undone_by = undo if stands else None
                undo, stands = undo.undid, not stands
        return line

    def policy(self):
        return self.random.choice([ConflictPolicy.FAIL, *ConflictPolicy])

    async def merged(self, kind, line, base, incoming, policy, report):
        """Check a merge's result. Only the order of siblings, and what a conflict was about, are taken on trust."""
        current = line.model.roots()
        wanted = ThreeWay(base, current, incoming)
        self.seen[kind, "refused" if not report.ok else "settled" if report.conflicts else "clean"] += 1
        assert report.conflicts or not wanted.clashes, f"no conflict was reported over {wanted.clashes}"
        assert wanted.shared or wanted.clashes or not report.conflicts, "a conflict between unrelated edits"
        assert report.ok or report.conflicts
        assert not (report.ok and report.conflicts and policy is ConflictPolicy.FAIL)
        result = forest_of(await line.registry.of_type(Folder))
        if not report.ok:
            assert (result, report.commit) == (current, None)
            return None
        assert not doubled(result)
        found, at_stake = cells(result), wanted.at_stake(report.conflicts)
        assert wanted.clashes <= at_stake
        for name in wanted.names - at_stake:
            assert facts(found.get(name)) == wanted.expected[name], f"{name} lost a change without a conflict"
        winner = cells(incoming if policy is ConflictPolicy.OVERWRITE else current)
        for name, was in cells(base).items():
            if name in winner and winner[name].size != was.size:
                assert found[name].size == winner[name].size, f"{name} lost the winner's value"
        assert (report.commit is not None) == (result != current)
        return report.commit and await self.committed(line, current, result, incoming if kind == "merge" else None)


async def test_random_histories_lose_nothing_silently_keep_old_versions_and_blame_the_right_commits(store, tenant):
    seen, in_memory = Counter(), isinstance(store, MemoryStore)
    first = 0 if in_memory else 1_000_000
    for seed in range(first, first + int(os.environ.get("WAKELINE_TEST_HISTORIES", 20 if in_memory else 2))):
        try:
            await History(MemoryStore() if in_memory else store, f"{tenant}seed{seed}", seed, seen).run()
        except Exception as error:
            error.add_note(f"In the history with seed {seed}")
            raise
    assert len(seen) == 7 or not in_memory, f"some outcomes never came up: {seen}"
