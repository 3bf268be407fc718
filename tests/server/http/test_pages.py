import re
from pathlib import Path

import pytest

from wakeline.errors import SetupError
from wakeline.server.http import graphiql_install, pages
from wakeline.server.http.graphiql import graphiql_page


@pytest.fixture
def fake_npm(tmp_path, monkeypatch):
    """An empty cache, and a function that makes a shell script the only program on PATH."""
    monkeypatch.setenv("WAKELINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(script):
        (tmp_path / "npm").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "npm").chmod(0o755)

    return write


async def test_the_inspector_is_served_under_a_strict_policy(server):
    page = await server.http.get("/")
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    assert (await server.http.get("/inspector/main.js")).headers["content-type"].startswith("text/javascript")
    for path in ("/inspector/missing.js", "/inspector/..%2Fpages.py", f"/graphiql/{graphiql_install.EDITION}/x.js"):
        assert (await server.http.get(path)).status_code == 404


def test_the_inspector_never_parses_markup():
    for path in (Path(pages.__file__).parents[1] / "inspector").glob("*.js"):
        assert not re.search(r"(inner|outer|Adjacent)HTML|document\.write", path.read_text(encoding="utf-8")), path


def test_without_npm_graphiql_is_strawberrys_page(fake_npm, app):
    graphiql_install.install_in_background()
    page = graphiql_page(app)
    assert "Strawberry GraphiQL" in page and "query WhoSetIt" in page


@pytest.mark.parametrize(
    ("script", "reason"),
    [("echo no network >&2; exit 1", "status 1: no network"), ("echo other > react-18.3.1.tgz", "pinned checksum")],
)
def test_a_failed_fetch_says_why_and_leaves_nothing(fake_npm, script, reason):
    fake_npm(script)
    with pytest.raises(SetupError, match=reason):
        graphiql_install.install()
    assert not list(graphiql_install.folder().parent.glob("graphiql-*"))
