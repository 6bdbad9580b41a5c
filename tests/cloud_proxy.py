"""A reverse proxy on localhost that behaves as Streamlit Community Cloud is reported to.

It shows the app in an iframe under `/~/+/`, drops custom request headers, may send request bodies
chunked, and may limit their size.
"""

import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PATH_PREFIX = "/~/+"
CHUNK_BYTES = 64 * 1024
FORWARDED_HEADERS = (
    *("accept", "accept-encoding", "content-type", "cookie", "host", "origin", "user-agent"),
    *("upgrade", "sec-websocket-key", "sec-websocket-protocol", "sec-websocket-version"),
)
# The outer page mirrors the frame's path and query, so that its URL can be shared or reloaded.
FRAME_PAGE = f"""<!doctype html>
<link rel="icon" href="data:,">
<body style="margin: 0">
<iframe name="app" style="display: block; border: 0; width: 100vw; height: 100vh"
  sandbox="allow-forms allow-modals allow-popups allow-same-origin allow-scripts allow-downloads">
</iframe>
<script>
  const frame = document.querySelector("iframe");
  frame.src = "{PATH_PREFIX}" + location.pathname + location.search;
  setInterval(() => {{
    const {{ pathname, search }} = frame.contentWindow.location;
    if (pathname.startsWith("{PATH_PREFIX}")) {{
      history.replaceState(null, "", (pathname.slice({len(PATH_PREFIX)}) || "/") + search);
    }}
  }}, 50);
</script>""".encode()


def copy_stream(read_chunk, destination):
    with suppress(OSError, ValueError):  # ValueError: the handler has closed its request stream
        while chunk := read_chunk(CHUNK_BYTES):
            destination.sendall(chunk)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


class ProxyHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        if not self.path.startswith(PATH_PREFIX):
            return self.send_html(200, FRAME_PAGE)
        body, proxy = self.rfile.read(int(self.headers.get("content-length", 0))), self.server
        if len(body) > proxy.max_body_bytes:
            # A status of None closes the connection without a response.
            return proxy.rejection_status and self.send_html(proxy.rejection_status, b"<h1>No</h1>")
        with socket.create_connection(proxy.upstream_address) as upstream_socket:
            upstream_socket.sendall(self.build_request(body))
            if "upgrade" in self.headers:
                copy_arguments = self.rfile.read1, upstream_socket
                threading.Thread(target=copy_stream, args=copy_arguments, daemon=True).start()
            copy_stream(upstream_socket.recv, self.connection)

    do_GET = do_POST = handle_request

    def build_request(self, body):
        headers = {
            header_name: self.headers[header_name]
            for header_name in FORWARDED_HEADERS
            if header_name in self.headers
        }
        headers["connection"] = "upgrade" if "upgrade" in headers else "close"
        headers["x-forwarded-for"] = "192.0.2.1"  # reserved for documentation
        if body and self.server.is_chunked:
            headers["transfer-encoding"] = "chunked"
            chunks = [
                body[offset : offset + CHUNK_BYTES] for offset in range(0, len(body), CHUNK_BYTES)
            ]
            body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
        elif body:
            headers["content-length"] = len(body)
        request_lines = [f"{self.command} {self.path.removeprefix(PATH_PREFIX) or '/'} HTTP/1.1"]
        request_lines += [
            f"{header_name}: {header_value}" for header_name, header_value in headers.items()
        ]
        return "\r\n".join([*request_lines, "", ""]).encode("latin-1") + body

    def send_html(self, status_code, html):
        self.send_response(status_code)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(html)))
        self.end_headers()
        self.wfile.write(html)

    def log_message(self, *arguments):
        pass


class CloudProxy(ThreadingHTTPServer):
    request_queue_size = 64
    is_chunked = True
    max_body_bytes = float("inf")
    rejection_status = 413

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        parsed_url = urlsplit(upstream_url)
        self.upstream_address = parsed_url.hostname, parsed_url.port
        self.url = f"http://127.0.0.1:{self.server_port}"


@contextmanager
def run_cloud_proxy(upstream_url):
    with CloudProxy(upstream_url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
