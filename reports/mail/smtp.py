"""Handing a message to the mail server."""

import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.message import EmailMessage

from jobmeter.reports.deliveries import Refusals
from jobmeter.reports.settings import Mail

TIMEOUT_S = 30

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def send(mail: Mail, message: EmailMessage, recipients: Sequence[str]) -> Refusals:
    """Never falls back to plain text, and never skips the certificate's check."""
    port = mail.port or _PORTS[mail.security]
    try:
        refused = _submit(mail, port, message, recipients)
    except smtplib.SMTPRecipientsRefused as error:
        # A server that hangs up part of the way through names only those it had got to.
        refused = dict.fromkeys(recipients, next(iter(error.recipients.values()))) | error.recipients
    except (OSError, UnicodeError) as error:  # the latter for a host name with an empty part
        return dict.fromkeys(recipients, f"Mail through {mail.host}:{port} failed: {_cause(error)}.")
    return {
        recipient: f"{mail.host} answered {code} {text.decode(errors='replace')}."
        for recipient, (code, text) in refused.items()
    }


def _submit(mail: Mail, port: int, message: EmailMessage, to: Sequence[str]) -> dict[str, tuple[int, bytes]]:
    context = ssl.create_default_context(cafile=mail.ca_file)
    server = (
        smtplib.SMTP_SSL(mail.host, port, timeout=TIMEOUT_S, context=context)
        if mail.security == "tls"
        else smtplib.SMTP(mail.host, port, timeout=TIMEOUT_S)
    )
    with closing(server):
        if mail.security == "starttls":
            server.starttls(context=context)
        if mail.username and mail.password:
            server.login(mail.username, mail.password)
        refused = server.send_message(message, mail.sender, to)
        with suppress(OSError):  # the server has the message, so this must not cause a repeat
            server.quit()
        return refused


def _cause(error: OSError | UnicodeError) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"its certificate is not trusted ({error.verify_message}). Check mail.host and mail.ca_file"
            )
        case FileNotFoundError():
            return "there is no such mail.ca_file. Check its path"
        case smtplib.SMTPAuthenticationError():
            return "it refused the login. Check mail.username and the password"
        case smtplib.SMTPResponseException(smtp_error=bytes(text)):
            return f"it answered {error.smtp_code} {text.decode(errors='replace')}"
    return f"{str(error).rstrip('.')}. Check mail.host, mail.port and mail.security"
