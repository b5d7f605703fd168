"""A proxy on loopback in front of a real registry, which makes it lag, page, refuse and cut."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # Close the connection after half of the body.
    is_cut: bool = False


HTML = Answer(200, b"<html>Sign in to the network</html>", {"Content-Type": "text/html"})


def refused(status, code, message, **headers):
    return Answer(status, json.dumps({"errors": [{"code": code, "message": message}]}).encode(), headers)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    upstream: HTTPConnection

    @property
    def tag(self):
        """Or the digest, of a request for a manifest."""
        return self.path.partition("/manifests/")[2]

    @property
    def is_listing(self):
        return "/tags/list" in self.path

    def forward(self):
        self.upstream.request(self.method, self.path, self.body, self.headers)
        response = self.upstream.getresponse()
        return Answer(response.status, response.read(), dict(response.getheaders()))

    def page_of(self, tags, size=1000):
        url = urlsplit(self.path)
        left = [tag for tag in sorted(tags) if tag > parse_qs(url.query).get("last", [""])[0]]
        link = {"Link": f'<{url.path}?n={size}&last={left[size - 1]}>; rel="next"'} if left[size:] else {}
        return Answer(200, json.dumps({"tags": left[:size]}).encode(), link)


@dataclass
class Proxy:
    """`answer` maps a request to an Answer, to None for the registry's own, or to False for no answer at all."""

    address: str = ""
    answer: object = lambda _: None
    requests: list = field(default_factory=list)


@contextmanager
def proxied(registry):
    proxy = Proxy()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with closing(HTTPConnection(registry)) as self.upstream, suppress(ConnectionError):
                super().handle()

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            # cosign uploads in chunks.
            if self.headers.get("Transfer-Encoding") == "chunked":
                del self.headers["Transfer-Encoding"]
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:-2]
                self.rfile.readline()
            request = Request(self.command, self.path, dict(self.headers), body, self.upstream)
            proxy.requests.append((request.method, request.path))
            answer = proxy.answer(request)
            answer = request.forward() if answer is None else answer
            self.close_connection = not answer or answer.is_cut
            if answer:
                self.send_response_only(answer.status)
                for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(answer.body[: len(answer.body) // 2] if answer.is_cut else answer.body)

        do_HEAD = do_POST = do_PUT = do_PATCH = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        proxy.address = f"127.0.0.1:{server.server_port}"
        try:
            yield proxy
        finally:
            server.shutdown()
