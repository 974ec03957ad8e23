"""Serves the console's static files. They contain no tenant data, so they need no API key."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_FILES = {file.name: file for file in (files("slicewise_api") / "console").iterdir()}
_FILES["catalogue.json"] = files("slicewise_client") / "catalogue.json"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/console/{name}")
def get_console_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)  # the same response as for any other unknown path
    media_type = _MEDIA_TYPES.get(name.rpartition(".")[2], "application/json")
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=media_type)


@router.get("/")
def get_console_page() -> Response:
    return get_console_file("index.html")
