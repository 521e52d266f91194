"""Answers the ClickHouse HTTP calls that clickhouse-connect makes, from this process's chDB."""

import base64
import email
import email.policy
import re
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from jobmeter.embedded.write_guard import WriteGuard

_INSERT = re.compile(r"(INSERT INTO .+) FORMAT (\w+)")
_SETTING = re.compile(r"(input_format|max_partitions|async_insert|optimize_on_insert|output_format_arrow)\w*")


class Gateway(ThreadingHTTPServer):
    """Listens on a loopback port. `address` holds the password."""

    daemon_threads = False  # so that closing waits for queries in progress

    def __init__(self, guard: WriteGuard, password: str, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.guard = guard
        self.connections: set[socket.socket] = set()
        login = f"jobmeter:{password}"
        self.authorization = b"Basic " + base64.b64encode(login.encode())
        self.address = f"http://{login}@127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that was killed has nobody to tell."""

    def close(self) -> None:
        self.shutdown()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Gateway

    def handle(self) -> None:
        import chdb  # a process that only joins never pays for this import

        self.server.connections.add(self.connection)
        try:
            with closing(chdb.connect(str(self.server.guard.path))) as self._engine:
                self._applied: dict[str, str] = {}
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        if not secrets.compare_digest(
            self.headers.get("Authorization", "").encode(), self.server.authorization
        ):
            self.close_connection = True
            self._answer(HTTPStatus.UNAUTHORIZED, b"Wrong password.")
            return
        fields = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = b"".join(self._chunks())
        if self.headers.get_content_type() == "multipart/form-data":
            fields |= self._form(body)
            body = b""
        try:
            result = self._execute(fields, body)
            if not result:  # reads answer with something
                self.server.guard.check()
            self._answer(HTTPStatus.OK, result)
        except (RuntimeError, OSError) as error:
            self._answer(HTTPStatus.INTERNAL_SERVER_ERROR, str(error).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Requests hold users' data, and the client reports errors."""

    def _execute(self, fields: dict[str, str], body: bytes) -> bytes:
        session = {
            name: value for name, value in fields.items() if _SETTING.fullmatch(name) or name == "database"
        }
        for name, value in session.items() - self._applied.items():
            statement = "USE {value:Identifier}" if name == "database" else f"SET {name} = {int(value)}"
            self._engine.query(statement, params={"value": value})
            self._applied[name] = value
        if insert := _INSERT.fullmatch(fields.get("query", "")):
            with tempfile.NamedTemporaryFile() as rows:
                rows.write(body)
                rows.flush()
                name = rows.name.replace("\\", "\\\\").replace("'", "\\'")
                self._engine.query(f"{insert[1]} FROM INFILE '{name}' FORMAT {insert[2]}")
            return b""
        parameters = {name[6:]: value for name, value in fields.items() if name.startswith("param_")}
        result = self._engine.query(
            fields.get("query", "") + body.decode(), "TabSeparated", params=parameters
        )
        return bytes(result.bytes())

    def _chunks(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield self._exactly(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self._exactly(size)
            self.rfile.readline()
        self.rfile.readline()

    def _exactly(self, size: int) -> bytes:
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionError("the request was cut short")
        return data

    def _form(self, body: bytes) -> dict[str, str]:
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts: Any = email.message_from_bytes(head + body, policy=email.policy.HTTP).iter_parts()
        return {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True).decode()
            for part in parts
        }

    def _answer(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
