import pytest

from tests.entities.models import Box, Stop, Wrapper, japan
from wakeline import ContainerKind, EntityTree, Invalid, NotFound


def test_an_edge_says_how_a_parent_holds_a_child():
    a, b, c, d, e, f = (Box() for _ in range(6))
    root = Box(value={"a/b": a, "list": [0, [b]], "tuple": (c,), "set": frozenset([d])}, wrapper=Wrapper(inner=e))
    e.value = f
    tree = EntityTree.of(root)
    assert [id(node) for node in tree.nodes] == [id(node) for node in (root, a, b, c, d, e, f)]
    assert [(x.parent, x.child, x.field, x.container, x.index, x.key, x.path) for x in tree.edges] == [
        (root, a, "value", ContainerKind.DICT, None, "a/b", "/value/a~1b"),
        (root, b, "value", ContainerKind.LIST, 0, None, "/value/list/1/0"),
        (root, c, "value", ContainerKind.TUPLE, 0, None, "/value/tuple/0"),
        (root, d, "value", ContainerKind.SET, None, None, "/value/set/0"),
        (root, e, "wrapper", ContainerKind.DIRECT, None, None, "/wrapper/inner"),
        (e, f, "value", ContainerKind.DIRECT, None, None, "/value"),
    ]
    assert (tree.ancestry(f), tree.ancestry(root)) == ([f, e, root], [root])


def test_a_stranger_has_no_ancestry():
    with pytest.raises(NotFound, match=r"Stop .* is not in this tree"):
        EntityTree.of(japan()).ancestry(Stop(city="Nara"))


def test_only_an_entity_has_a_tree():
    with pytest.raises(Invalid, match="Expected an entity, got a Wrapper object"):
        EntityTree.of(Wrapper())


def test_mermaid_escapes_what_it_would_take_for_syntax():
    child = Box()
    root = Box(value={'"|<b>': child})
    assert EntityTree.of(root).to_mermaid().splitlines() == [
        "flowchart TD",
        f'    n0["Box {root.lineage_id[:8]}"]',
        f'    n1["Box {child.lineage_id[:8]}"]',
        '    n0 -->|"value[#34;#92;#34;#124;#60;b#62;#34;]"| n1',
    ]
