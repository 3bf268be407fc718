import pytest

from tests.entities.models import japan
from wakeline import Invalid
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_patch
from wakeline.entities.tracking.encoder import TreeEncoder


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "add", "path": "/nothing/city", "value": 1},
        {"op": "test", "path": "/nothing", "value": 1},
        {"op": "copy", "from": "/nothing/city", "path": "/title"},
        {"op": "move", "from": "/nothing/city", "path": "/title"},
    ],
)
def test_the_error_for_a_missing_key_does_not_quote_the_entity(operation):
    catalog = Catalog(open=True)
    with pytest.raises(Invalid) as caught:
        from_patch(TreeEncoder(catalog).node(japan()), [operation], Visibility.of_code(catalog))
    at_fault = operation.get("from", operation["path"])
    assert str(caught.value) == f"Operation 0 of the patch fails at \"{at_fault}\": member 'nothing' not found"


@pytest.mark.parametrize("op", ["move", "copy"])
@pytest.mark.parametrize(
    ("source", "path", "at_fault"),
    [
        ("/größe", "/title", "/größe"),
        ("/stops/9", "/stops/0", "/stops/9"),
        ("/stops/-", "/stops/0", "/stops/-"),
        ("/title/0", "/title", "/title/0"),
        ("title", "/title", "title"),
        ("/stops/0", "/stops/9", "/stops/9"),
        ("/title", "/nothing/city", "/nothing/city"),
    ],
)
def test_a_failed_move_or_copy_names_the_pointer_at_fault(op, source, path, at_fault):
    catalog = Catalog(open=True)
    with pytest.raises(Invalid, match=f'fails at "{at_fault}": '):
        from_patch(
            TreeEncoder(catalog).node(japan()), [{"op": op, "from": source, "path": path}], Visibility.of_code(catalog)
        )
