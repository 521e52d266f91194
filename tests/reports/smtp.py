"""A real SMTP server on loopback, with a certificate from an authority of the test's own."""

import email
import email.policy
import socket
import ssl
from contextlib import contextmanager

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult


class Inbox:
    def __init__(self):
        self.received, self.refusing, self.settings = [], set(), {}

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.refusing:
            return "451 Try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        return "250 OK"

    def take(self):
        """Each new message's recipients and subject."""
        taken, self.received = self.received, []
        return [(" ".join(to), message["Subject"]) for to, message in taken]


@contextmanager
def smtp_server(folder, security="starttls", certified="127.0.0.1"):
    authority, context, inbox = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Inbox()
    authority.issue_cert(certified).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {
        "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
        "tls": {"ssl_context": context, "auth_require_tls": False},
        "none": {},
    }[security]

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"open sesame", handled=False)

    controller = Controller(inbox, "127.0.0.1", port, server_hostname="test", authenticator=check, **options)
    inbox.settings = {
        "host": "127.0.0.1",
        "port": port,
        "security": security,
        "ca_file": str(folder / "ca.pem"),
        "username": "jobmeter",
        "password": "open sesame",
        "sender": "jobmeter@example.org",
        "admins": ["ops@example.org"],
    }
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()
