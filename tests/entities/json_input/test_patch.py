import pytest

from tests.entities.models import japan
from wakeline import Invalid
from wakeline.entities.classes.catalog import Catalog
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
        from_patch(TreeEncoder(catalog).node(japan()), [operation], catalog)
    assert str(caught.value) == f"Operation 0 of the patch fails at \"{operation['path']}\": member 'nothing' not found"
