"""What a browser loads: the page and Swagger UI, both served from installed files."""

import mimetypes
from importlib.resources import files

from fastapi import FastAPI
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from .media import SVG

_WEB = files(__name__.partition(".")[0]) / "web"
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class _Revalidated(StaticFiles):
    """Left to guess, a browser would mix old scripts with new ones after an upgrade."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["cache-control"] = "no-cache"
        return response


def add_pages(app: FastAPI) -> None:
    # Some machines list scripts as plain text, and a browser then refuses to run them.
    for suffix, media in ((".js", "text/javascript"), (".css", "text/css"), (".svg", SVG)):
        mimetypes.add_type(media, suffix)
    app.get("/", include_in_schema=False)(page)
    app.mount("/static", _Revalidated(directory=str(_WEB / "static")))
    app.get("/docs", include_in_schema=False)(swagger_ui)
    app.mount("/swagger", StaticFiles(directory=str(files("fastapi_swagger.resources"))))


def page() -> HTMLResponse:
    return HTMLResponse((_WEB / "index.html").read_bytes(), headers=_PAGE_HEADERS)


def swagger_ui() -> HTMLResponse:
    return HTMLResponse((_WEB / "docs.html").read_bytes())
