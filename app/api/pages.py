"""What a browser loads: Swagger UI, served from installed files."""

from importlib.resources import files

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles


def add_pages(app: FastAPI) -> None:
    app.get("/docs", include_in_schema=False)(swagger_ui)
    app.mount("/swagger", StaticFiles(directory=str(files("fastapi_swagger.resources"))))


async def swagger_ui() -> HTMLResponse:
    # Relative addresses keep working behind a proxy that adds a prefix.
    return get_swagger_ui_html(
        title="Leastwise API",
        openapi_url="openapi.json",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="swagger/favicon-32x32.png",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )
