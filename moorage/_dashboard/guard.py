"""Who may ask the dashboard, and what a browser may do with the answer.

Whoever can ask acts with the user's kubeconfig. Other users of the machine can reach loopback, and
so can any site that the user visits, through a name that resolves to it.
"""

import secrets

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

_LOOPBACK = "127.0.0.1", "localhost"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # Logs and parameters must not stay on the disk.
}
_NO_TOKEN = (
    "This address lacks the token of the dashboard that is running now.\n"
    "Open the address that `moorage dashboard` has printed. It is a new one at each start."
)


def guard(app: web.Application, token: str) -> None:
    """The token is the first part of every path. A cookie would also go to other ports."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get(hdrs.HOST, "")
        if host.partition(":")[0] not in _LOOPBACK:  # An SSH tunnel may have another port.
            raise web.HTTPForbidden(text="The dashboard answers only as 127.0.0.1 or localhost.")
        if request.headers.get(hdrs.ORIGIN, f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="The dashboard answers only its own page.")
        given = request.rel_url.raw_path.lstrip("/").partition("/")[0]
        if not (given.isascii() and secrets.compare_digest(given, token)):
            raise web.HTTPForbidden(text=_NO_TOKEN)
        return await handler(request)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app.middlewares.insert(0, check)
    app.on_response_prepare.append(add_headers)
