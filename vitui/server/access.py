"""Access control: only this machine is served, unless `--share` or `VIT_SHARE` is set."""

from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from vitui.server import internals, options

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_FORBIDDEN_PAGE_HTML = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>ViT Explorer is not shared</title>
<body style="font: 17px/1.5 system-ui; max-width: 36rem; margin: 12vh auto; padding: 0 1.25rem">
<h1 style="line-height: 1.2">This app is not shared</h1>
<p>It opens only on the machine that runs it, at <code>localhost</code>. If it is yours, you can
open it to others in either of two ways.</p>
<p><b>From a terminal,</b> start it again with <code>--share</code>, after a separate
<code>--</code>:<br>
<code>.venv/bin/streamlit run app.py -- --share</code></p>
<p><b>On Community Cloud,</b> add this secret in the app's settings, and reboot the app:<br>
<code>VIT_SHARE = true</code><br>
On your own server, that line goes in <code>.streamlit/secrets.toml</code>.</p>
<p>There is no login. Anyone who can reach a shared app can use its models and see its photos
from <code style="white-space: nowrap">--photos</code>.</p>
</html>
"""


def is_local_host(host: str | None) -> bool:
    """Return True if the host name or IP address `host` always refers to this machine."""
    with suppress(ValueError):
        address = ip_address(host or "")
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return address.is_loopback or address.is_unspecified
    return f".{host}".endswith(".localhost")


def is_local_request(scope: Scope) -> bool:
    """Return True if the request was made on this machine, and addressed to it.

    A proxy or tunnel on this machine connects over loopback on behalf of others, and so does a
    site that rebinds its DNS name. Their Host or forwarding headers identify them.
    """
    headers = Headers(scope=scope)
    try:
        requested_host = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return False
    client_host, _ = scope.get("client") or (None, None)
    is_proxied = any(header_name in headers for header_name in _PROXY_HEADERS)
    return is_local_host(client_host) and is_local_host(requested_host) and not is_proxied


class LocalOnlyMiddleware:
    """ASGI middleware that rejects other machines' requests and WebSockets unless sharing is on."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        base_path = st.get_option("server.baseUrlPath").strip("/")
        self._health_path = f"/{base_path}/_stcore/health".replace("//", "/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if internals.is_builtin_upload(scope):  # unused, and it would write to disk
            await HTMLResponse(status_code=404)(scope, receive, send)
        elif scope["type"] == "lifespan" or options.get_options().share or is_local_request(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        elif scope["path"] == self._health_path:  # a platform hides an app whose check fails
            await self._app(scope, receive, send)
        else:
            response = HTMLResponse(_FORBIDDEN_PAGE_HTML, 403, {"Cache-Control": "no-store"})
            await response(scope, receive, send)
