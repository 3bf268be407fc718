"""A reference model of what a registry of folders should hold, worked out by name without the code under test."""

from dataclasses import dataclass, field, replace

from tests.entities.strategies import held, homes, walk


@dataclass(frozen=True)
class Cell:
    """The state of one folder, without the contents of its children."""

    lineage_id: str
    home: tuple[str, str] | None
    size: int
    log: tuple[str, ...]
    layout: tuple
    blame: dict = field(default_factory=dict, compare=False)
    """The id of the commit that set each of the folder's `values`."""

    @property
    def values(self):
        """The folder's values by path. The tests' edits never make up the same value twice."""
        return {"/size": self.size} | {f"/log/{at}": entry for at, entry in enumerate(self.log)}


def tree_of(root):
    """Return the model of a tree: a cell for each folder, by name."""
    places = homes(root)
    return {
        each.name: Cell(each.lineage_id, places[each.name], each.size, tuple(each.log), _layout(each))
        for each in walk(root)
    }


def _layout(folder):
    return tuple((place, child.name) for place, child in held(folder)), tuple(map(len, folder.grid))


def forest_of(roots):
    return {root.name: tree_of(root) for root in roots}


def cells(forest):
    return {name: cell for tree in forest.values() for name, cell in (tree or {}).items()}


def doubled(forest):
    return len(cells(forest)) < sum(len(tree or ()) for tree in forest.values())


def blamed(forest, commit_id, *earlier):
    """Return a forest with blame filled in from the first `earlier` forest that has each value, or else `commit_id`."""
    sources = [cells(each) for each in earlier]

    def blame(name, cell):
        known = [source[name].blame for source in sources if name in source]
        return {value: next((b[value] for b in known if value in b), commit_id) for value in cell.values.values()}

    return {
        root: {name: replace(cell, blame=blame(name, cell)) for name, cell in tree.items()}
        for root, tree in forest.items()
    }


@dataclass
class Overlay:
    """A model of the main data or of a branch. In `trees`, a root that was deleted or is hidden maps to None."""

    parent: "Overlay | None" = None
    trees: dict = field(default_factory=dict)
    bases: dict = field(default_factory=dict)
    changed: set = field(default_factory=set)
    known: set = field(default_factory=set)
    """The name of every folder that this overlay has held since it was last empty."""

    def roots(self):
        seen = (self.parent.roots() if self.parent else {}) | self.trees
        return {name: tree for name, tree in seen.items() if tree}

    def commit(self, before, after):
        for name in before.keys() | after.keys():
            self.bases.setdefault(name, before.get(name))
            self.trees[name] = after.get(name)
            self.changed.add(name)
        self.known |= cells(before).keys() | cells(after).keys()

    def pin(self, name, tree):
        self.trees[name] = self.bases[name] = tree
        self.known |= {name, *(tree or ())}

    def draft(self):
        """Return the changed roots twice: as the branch took them over, and as they are now."""
        return [{name: side[name] for name in self.changed if side[name]} for side in (self.bases, self.trees)]

    def empty(self):
        self.trees, self.bases, self.changed, self.known = {}, {}, set(), set()

    def uncertain(self):
        """Return the branch's children that its parent has since made roots. The branch may or may not list them."""
        if self.parent is None:
            return set()
        return (self.parent.uncertain() | (self.parent.roots().keys() & self.known)) - self.trees.keys()

    def tangled(self):
        """Return whether the parent has moved a folder that this branch has held, so that it shows in two roots."""
        if self.parent is None:
            return False
        through = {name: tree for name, tree in self.roots().items() if name not in self.trees}
        return bool(self.known & cells(through).keys()) or doubled(self.roots()) or self.parent.tangled()


def facts(cell):
    return cell and (cell.home, cell.size, frozenset(cell.log))


def repeats(base, current, incoming):
    """Return whether both sides bring the same log entry back, which would double it and make its blame ambiguous."""
    was, ours, theirs = ({e for cell in cells(side).values() for e in cell.log} for side in (base, current, incoming))
    return bool(ours & theirs - was)


class ThreeWay:
    """The expected result of a three-way merge, worked out folder by folder."""

    def __init__(self, base, current, incoming):
        self.sides = base, current, incoming = cells(base), cells(current), cells(incoming)
        self.names = base.keys() | current.keys() | incoming.keys()
        self.clashes, self.shared = set(), set()
        self.expected = {name: self._merged(name, *(side.get(name) for side in self.sides)) for name in self.names}
        self.clashes |= {name for name in self.names if self.expected[name] and not self._rooted(name)}

    def _merged(self, name, base, current, incoming):
        if base in (current, incoming):
            return facts(incoming if base == current else current)
        self.shared.add(name)
        if not (base and current and incoming):
            self.clashes |= {name} if current or incoming else set()
            return None
        if base.size not in (current.size, incoming.size) or len({base.home, current.home, incoming.home}) == 3:
            self.clashes.add(name)
        was, ours, theirs = (frozenset(cell.log) for cell in (base, current, incoming))
        home = current.home if incoming.home == base.home else incoming.home
        size = current.size if incoming.size == base.size else incoming.size
        return home, size, (ours & theirs) | ((ours | theirs) - was)

    def _rooted(self, name):
        for _ in self.names:
            if self.expected[name] is None or self.expected[name][0] is None:
                return self.expected[name] is not None
            name = self.expected[name][0][0]
        return False

    def at_stake(self, conflicts):
        """Return the names of the folders that these conflicts are about, and of their descendants on any side."""
        ids = {conflict.lineage_id for conflict in conflicts}
        found = {name for side in self.sides for name, cell in side.items() if cell.lineage_id in ids}
        inside = {(cell.home[0], name) for side in self.sides for name, cell in side.items() if cell.home}
        while more := {name for parent, name in inside if parent in found} - found:
            found |= more
        return found
