"""Keep other sites from driving the server, and the page from loading anything from elsewhere."""

import ipaddress
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-cache",
}


@dataclass
class Guard:
    """Another site can point a name of its own at this machine, so the Host must be localhost or an address.

    Unless the server is `shared` with the network, it must be a loopback address.
    """

    app: ASGIApp
    shared: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = JSONResponse({"error": "Only the page itself may use this server. Open it by its address."}, 403)
        allowed = scope["type"] == "lifespan" or self._allows(Headers(scope=scope), scope["path"])
        await (self.app if allowed else refusal)(scope, receive, send_with_headers)

    def _allows(self, headers: Headers, path: str) -> bool:
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            known = name == "localhost" or ipaddress.ip_address(name).is_loopback or self.shared
        except ValueError:
            return False
        own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
        own_request = path == "/" or headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        return known and own_origin and own_request
