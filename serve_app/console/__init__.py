"""The search console: three static files, which call the API as any client does."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response

FILES = {
    "/console": ("index.html", "text/html"),
    "/console/": ("index.html", "text/html"),
    "/console/console.css": ("console.css", "text/css"),
    "/console/console.js": ("console.js", "text/javascript"),
}
HEADERS = {
    # Even if a memory's markup got into the page, it could run nothing and reach nowhere.
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_console(api: FastAPI) -> None:
    contents = {path: (files(__name__) / name).read_bytes() for path, (name, _) in FILES.items()}

    async def serve(request: Request) -> Response:
        path = request.scope["path"]
        return Response(contents[path], headers=HEADERS, media_type=FILES[path][1])

    for path in FILES:
        api.add_route(path, serve, include_in_schema=False)
