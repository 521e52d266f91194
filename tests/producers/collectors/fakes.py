"""Stand-ins for schedulers. Each `cases_*.py` here lists its own in `FAKES`, for the contract suite."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict


class Reply(NamedTuple):
    body: object = b""
    """Bytes, an iterator of bytes, or else a value to send as JSON."""
    status: int = 200
    headers: dict | None = None


class Server:
    """HTTP on loopback. `answer(request)` gives a Reply, a body, or None for 404."""

    def __init__(self, answer, tls=None):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"  # connections are kept, as by the real servers
            disable_nagle_algorithm = True

            def do_GET(self):
                url = urlsplit(self.path)
                requests.append(
                    request := Request(unquote(url.path), dict(parse_qsl(url.query)), self.headers)
                )
                reply = answer(request)
                if not isinstance(reply, Reply):
                    reply = Reply(status=404) if reply is None else Reply(reply)
                self.send_response(reply.status)
                for name, value in (reply.headers or {}).items():
                    self.send_header(name, value)
                body = reply.body
                if hasattr(body, "__next__"):
                    self.send_header("Connection", "close")
                else:
                    body = [body if isinstance(body, bytes) else json.dumps(body).encode()]
                    self.send_header("Content-Length", str(len(body[0])))
                self.end_headers()
                for chunk in body:
                    self.wfile.write(chunk)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(128)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


@dataclass
class Job:
    """Runs once, on constant amounts. Times are whole seconds, in milliseconds."""

    number: int
    submitted_at: int
    started_at: int | None = None
    ended_at: int | None = None
    """It succeeded then."""
    vc: str = "vision"
    user: str = "ada"
    gpus: int = 2
    cpus: int = 4
    memory_mib: int = 8192


class Fake:
    """Shows `jobs`, as they are at `now_at`, on a cluster of 16 GPUs, 64 cores and 256 GiB.

    The suite changes `jobs`, `now_at` and `fault` between polls.
    """

    feeds = ("jobs", "capacity")

    def __init__(self, folder):
        self.folder = folder
        self.jobs = []
        self.now_at = 0
        self.fault = None
        """None, "down" (every call fails) or "nonsense" (every call succeeds with something else)."""

    def settings(self):
        """Its `[[sources]]` table, without `cluster`."""
        raise NotImplementedError

    def close(self):
        pass


class HttpFake(Fake):
    def __init__(self, folder):
        super().__init__(folder)
        faults = {"down": Reply(status=503), "nonsense": Reply(b"<html>Sign in</html>")}
        self.server = Server(lambda request: faults[self.fault] if self.fault else self.answer(request))

    def answer(self, request):
        raise NotImplementedError

    def close(self):
        self.server.close()
