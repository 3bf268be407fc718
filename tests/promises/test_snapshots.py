"""The guard records a break only if the changelog names it."""

import pytest

from tests.promises import snapshots
from tests.promises.snapshots import RECORD, hold_lines

KEPT = "wakeline import needs no flag"


@pytest.fixture
def snapshot(tmp_path, monkeypatch, announce):
    monkeypatch.setattr(snapshots, "RECORDING", True)
    return tmp_path / "promised.txt"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("wakeline import --skip VALUE, by default 0", "--skip"),
        ("wakeline import takes arguments, from 1 to 1", "wakeline import"),
        ("WAKELINE_PORT is by default 8000", "WAKELINE_PORT"),
        ("/metrics by GET, accepting */*, answers 200 text/plain", "/metrics"),
        ("wakeline_running_turns gauge {}", "wakeline_running_turns"),
    ],
)
def test_a_break_is_recorded_once_the_changelog_names_it(snapshot, announce, monkeypatch, line, name):
    snapshot.write_text(f"{KEPT}\n{line}\n")
    announce(f"{name}x")
    with pytest.raises(pytest.fail.Exception, match=f"(?s)This breaks.*`{name}` in CHANGELOG.md"):
        hold_lines(snapshot, [KEPT])

    announce(name)
    with monkeypatch.context() as patch, pytest.raises(pytest.fail.Exception, match=RECORD):
        patch.setattr(snapshots, "RECORDING", False)
        hold_lines(snapshot, [KEPT])
    hold_lines(snapshot, [KEPT])
    assert snapshot.read_text() == f"{KEPT}\n"


@pytest.mark.parametrize(
    "changelog",
    [
        "# Changelog\n\n## Next\n\n### Breaks\n\n- `other`\n\n### Added\n\n- `/readyz`\n",
        "# Changelog\n\n## Next\n\n## Older\n\n### Breaks\n\n- `/readyz`\n",
    ],
    ids=["another section", "an older release"],
)
def test_a_name_elsewhere_in_the_changelog_does_not_count(snapshot, changelog):
    snapshots.CHANGELOG.write_text(changelog)
    snapshot.write_text("/readyz by GET\n")
    with pytest.raises(pytest.fail.Exception, match="This breaks"):
        hold_lines(snapshot, [])


def test_the_changelog_cannot_excuse_a_break_of_the_stored_format(snapshot, announce):
    snapshot.write_text("Version.marks\n")
    announce("Version.marks")
    with pytest.raises(pytest.fail.Exception, match="This breaks"):
        hold_lines(snapshot, [], breakable=False)
