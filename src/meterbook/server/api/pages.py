"""The dashboard's files, which the build puts beside this module."""

import mimetypes
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

FOLDER = Path(__file__).with_name("static")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NOT_BUILT = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Meterbook</title>
<h1>The dashboard was not built</h1>
<p>The API and the commands work without it. To get it, install Node.js 20.19 or later with npm,
then install Meterbook again. In a clone, run <code>python3 hatch_build.py</code> instead.</p>
</html>"""
# This is Python's own table. The system's may call a script plain text, which browsers refuse.
_TYPES = mimetypes.MimeTypes()


async def index(_: Request) -> Response:
    page = FOLDER / "index.html"
    text = page.read_text(encoding="utf-8") if page.exists() else _NOT_BUILT
    return HTMLResponse(text, headers=_HEADERS | {"Cache-Control": "no-cache"})


async def asset(request: Request) -> Response:
    """A file's name holds a digest of its content, so it can be kept for ever."""
    files, name = {path.name: path for path in FOLDER.glob("assets/*")}, request.path_params["name"]
    if name not in files:
        raise HTTPException(404)
    headers = _HEADERS | {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    media_type = _TYPES.guess_type(name)[0]
    if "gzip" in request.headers.get("accept-encoding", "") and f"{name}.gz" in files:
        name, headers["Content-Encoding"] = f"{name}.gz", "gzip"
    return FileResponse(files[name], headers=headers, media_type=media_type)
