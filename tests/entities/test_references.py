import pytest

from tests.entities.models import Box, Stop, Wrapper, copy, japan
from wakeline import NotFound
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.references import Reference, follow, parse_reference, unescaped
from wakeline.entities.tracking.encoder import TreeEncoder

ID = "f65cf3bd-9392-499f-8f57-dba701f5069c"


@pytest.mark.parametrize(
    ("text", "start", "path"),
    [
        ("@trip", "trip", ()),
        (f"@{ID.upper()}.age", ID, ("age",)),
        ("@trip.stops[0].city", "trip", ("stops", 0, "city")),
        ("@trip.stops.0.city", "trip", ("stops", "0", "city")),
        ("@trip.stops[-1]", "trip", ("stops", -1)),
        ('@trip.options["screen size"]', "trip", ("options", "screen size")),
        (r"""@trip["a\"].b"]['c.d'][""]""", "trip", ('a"].b', "c.d", "")),
    ],
)
def test_a_reference_is_parsed_and_can_be_spelled_again(text, start, path):
    reference = parse_reference(text, {"trip"})
    assert reference == Reference(start, path) == parse_reference(str(reference), {"trip"})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "@",
        "trip",
        "@alice",
        "a@b.c",
        "@trips",
        "@trip.",
        "@trip is",
        "@trip\n",
        "@trip[x]",
        f"@{ID}0",
        r'@trip["\q"]',
    ],
)
def test_anything_else_stays_text(text):
    assert parse_reference(text, {"trip"}) is None
    assert unescaped(text, {"trip"}) == text


def test_a_doubled_at_sign_escapes_only_a_real_reference():
    texts = ["@@trip.title", "@@@trip", "@@alice", "@@ -1,2 +1,2 @@"]
    assert [parse_reference(text, {"trip"}) for text in texts] == [None] * 4
    assert [unescaped(text, {"trip"}) for text in texts] == ["@trip.title", "@@trip", "@@alice", "@@ -1,2 +1,2 @@"]


def followed(text, now, seen=None):
    catalog = Catalog(open=True)
    tree_encoder = TreeEncoder(catalog)
    root = tree_encoder.node(now)
    return follow(
        parse_reference(text, {"it"}), root, root, Visibility.of_code(catalog), seen and tree_encoder.node(seen)
    )


def test_a_path_walks_fields_indexes_and_keys():
    trip = japan()
    trip.notes = {"a b": {7: ["x", "y"]}}
    assert [followed(f"@it.stops{step}.city", trip).value for step in ("[1]", ".1", "[-2]")] == ["Kyoto"] * 3
    assert followed('@it.notes["a b"][7][1]', trip).value == "y"
    found = followed("@it.stops[2].nights", trip)
    assert (found.holder.lineage_id, found.path) == (trip.stops[2].lineage_id, ("nights",))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("@it.stops[0].town", "@it.stops[0] has the fields city, nights, tags"),
        ("@it.budget.__class__", "@it.budget has the fields amount, currency"),
        ("@it.stops[0].lineage_id", "@it.stops[0] has the fields city, nights, tags"),
        ("@it.stops[3]", "@it.stops has 3 items, counted from 0"),
        ("@it.stops[-4]", "@it.stops has 3 items, counted from 0"),
        ("@it.title.upper", "@it.title is a single value"),
        ("@it.notes.x", "@it.notes is empty"),
    ],
)
def test_a_bad_path_says_what_there_is(text, hint):
    with pytest.raises(NotFound) as raised:
        followed(text, japan())
    assert str(raised.value) == f"{text} names nothing: {hint}"


def test_an_index_means_the_entity_that_was_seen_there():
    seen = japan()
    now = copy(seen)
    now.best = now.stops.pop(0)
    now.best.nights = 5
    now.stops = [now.stops[1], Stop(city="Kobe"), Stop(city="Gifu"), Stop(city="Ise")]
    assert render(followed("@it.stops[0]", now, seen).value, Visibility.of_code(Catalog())) == {
        "city": "Tokyo",
        "nights": 5,
        "tags": [],
    }
    assert [followed(f"@it.stops[{at}].city", now, seen).value for at in (2, -1, 3)] == ["Nara", "Nara", "Ise"]
    with pytest.raises(NotFound, match=r"@it.stops\[1\] is no longer there: it was removed since you last saw it"):
        followed("@it.stops[1].city", now, seen)


def test_an_entity_behind_a_plain_item_is_followed_to_the_head_too():
    seen = Box(value=[Wrapper(inner=Stop(city="Nara"))])
    now = copy(seen)
    now.value[0].inner.nights = 5
    now.value.insert(0, Wrapper())
    assert followed("@it.value[0].inner.nights", now, seen).value == 5
