"""The console: static files, which call the API as any client does."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

PATH = "/console"
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    # The page can turn no text into markup. Even if it did, that could run nothing and reach nowhere.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_console(api: FastAPI) -> None:
    served = {
        f"{PATH}/{file.name}": (file.read_bytes(), media_type)
        for file in files(__name__).iterdir()
        if (media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }
    served[PATH] = served[f"{PATH}/"] = served.pop(f"{PATH}/index.html")

    async def serve(request: Request) -> Response:
        content, media_type = served[request.scope["path"]]
        return Response(content, headers=HEADERS, media_type=media_type)

    async def redirect(request: Request) -> Response:
        return RedirectResponse(PATH)

    for path in served:
        api.add_route(path, serve, include_in_schema=False)
    api.add_route("/", redirect, include_in_schema=False)
