"""Serves the static files of the inspector and of GraphiQL. The files hold no data, so they need no token."""

from collections.abc import Mapping
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route

from wakeline.server.http import graphiql_install

_INSPECTOR = Path(__file__).parents[1] / "inspector"
# Media types are not guessed, since some systems call a script text/plain, and browsers refuse such a module.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


def _file(path: Path, caching: str = "no-cache") -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS | {"Cache-Control": caching})


def _requested_path(request: Request, files: Mapping[str, Path]) -> Path:
    """Return the path of the file that a request names. Answer 404 unless the name is among `files` and exists."""
    path = files.get(request.path_params["name"])
    if path is None or not path.is_file():
        raise HTTPException(404)
    return path


def routes() -> list[BaseRoute]:
    """Return the routes of the inspector and of GraphiQL's files, and start fetching GraphiQL if it is missing."""
    graphiql_install.install_in_background()
    inspector_files = {path.name: path for path in _INSPECTOR.iterdir() if path.suffix in _MEDIA_TYPES}
    page = inspector_files.pop("index.html")
    graphiql_files = {name: graphiql_install.folder() / name for name in graphiql_install.FILES}

    async def index(_: Request) -> Response:
        return _file(page)

    async def inspector(request: Request) -> Response:
        return _file(_requested_path(request, inspector_files))

    async def graphiql(request: Request) -> Response:
        return _file(_requested_path(request, graphiql_files), "max-age=31536000, immutable")

    return [
        Route("/", index),
        Route("/inspector/{name}", inspector),
        Route(f"/graphiql/{graphiql_install.EDITION}/{{name}}", graphiql),
    ]
