"""The files that a browser asks for: the inspector's, and GraphiQL's. They hold no data, so they need no token."""

from collections.abc import Mapping
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route

from wakeline.server.http import graphiql_install

_INSPECTOR = Path(__file__).parents[1] / "inspector"
# Not guessed, since some systems call a script text/plain, and browsers refuse such a module.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


def _file(path: Path, caching: str = "no-cache") -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS | {"Cache-Control": caching})


def _named(request: Request, files: Mapping[str, Path]) -> Path:
    path = files.get(request.path_params["name"])
    if path is None or not path.is_file():
        raise HTTPException(404)
    return path


def routes() -> list[BaseRoute]:
    """The inspector at `/`, and the files of both pages. Starts to fetch GraphiQL's if they are missing."""
    graphiql_install.install_in_background()
    own = {path.name: path for path in _INSPECTOR.iterdir() if path.suffix in _MEDIA_TYPES}
    page = own.pop("index.html")
    fetched = {name: graphiql_install.folder() / name for name in graphiql_install.FILES}

    async def index(_: Request) -> Response:
        return _file(page)

    async def inspector(request: Request) -> Response:
        return _file(_named(request, own))

    async def graphiql(request: Request) -> Response:
        return _file(_named(request, fetched), "max-age=31536000, immutable")

    return [
        Route("/", index),
        Route("/inspector/{name}", inspector),
        Route(f"/graphiql/{graphiql_install.EDITION}/{{name}}", graphiql),
    ]
