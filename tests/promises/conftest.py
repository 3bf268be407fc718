import pytest

from tests.promises import snapshots


@pytest.fixture
def announce(tmp_path_factory, monkeypatch):
    """Gives the guard a changelog of its own, and returns a function that lists names under its breaks."""
    path = tmp_path_factory.mktemp("changelog") / "CHANGELOG.md"
    monkeypatch.setattr(snapshots, "CHANGELOG", path)

    def write(*names):
        listed = "".join(f"- `{name}` has changed.\n" for name in names)
        path.write_text(f"# Changelog\n\n## Next\n\n### Breaks\n\n{listed}")

    write()
    return write
