"""What a browser loads: the page and Swagger UI, both served from installed files."""

import mimetypes
from importlib.resources import files

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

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


def add_pages(app: FastAPI) -> None:
    # Some machines list scripts as plain text, and a browser then refuses to run them.
    for suffix, media in ((".js", "text/javascript"), (".css", "text/css"), (".svg", SVG)):
        mimetypes.add_type(media, suffix)
    app.get("/", include_in_schema=False)(page)
    app.mount("/static", StaticFiles(directory=str(_WEB / "static")))
    app.get("/docs", include_in_schema=False)(swagger_ui)
    app.mount("/swagger", StaticFiles(directory=str(files("fastapi_swagger.resources"))))


def page() -> HTMLResponse:
    return HTMLResponse((_WEB / "index.html").read_bytes(), headers=_PAGE_HEADERS)


def swagger_ui() -> HTMLResponse:
    return HTMLResponse((_WEB / "docs.html").read_bytes())
