"""A proxy on loopback, in front of the tests' S3 server, that answers HTTP 500 when it is told to."""

import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

FAILURE = b"<Error><Code>InternalError</Code><Message>We encountered an internal error</Message></Error>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.fails(self.command, self.path):
            self.server.failures += 1
            status = 500
            headers = {"Content-Length": len(FAILURE)}
            content = FAILURE
        else:
            connection = http.client.HTTPConnection(self.server.behind)
            passed = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            connection.request(self.command, self.path, body, passed)
            reply = connection.getresponse()
            status = reply.status
            headers = dict(reply.getheaders())
            content = reply.read()
            connection.close()
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


@contextmanager
def faulty_proxy(behind):
    """Set the server's `fails` to a function of a request's method and path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.behind = urlsplit(behind).netloc
        server.fails = lambda *_: False
        server.failures = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
