"""Messages: a summary in text and HTML with its CSV, or an alert's one sentence."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from email import policy, utils
from email.message import EmailMessage
from typing import Any

from jobmeter.reports import render, summary, terminal, usage
from jobmeter.reports.facts import gather
from jobmeter.reports.settings import Mail
from jobmeter.reports.usage import Request
from jobmeter.schemas.text import printable
from jobmeter.sinks.store import Store

SUBJECT_LETTERS = 180
MOST_ROWS = 60  # Gmail cuts a message's HTML at about 100 kB


def envelope(mail: Mail, to: Sequence[str], subject: str, identity: str) -> EmailMessage:
    """Messages with one `identity` share a Message-ID, so that a mailbox can drop a repeat."""
    message = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
    # `=?` begins an encoded word, which would be decoded, line breaks and all.
    message["Subject"] = printable(subject).replace("=?", "= ?")[:SUBJECT_LETTERS]
    message["From"] = f"jobmeter <{mail.sender}>"
    message["To"] = ", ".join(to)
    message["Date"] = utils.formatdate()
    message["Message-ID"] = f"<{digest(identity)}@{mail.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    return message


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def compose(
    store: Store, request: Request, mail: Mail, to: Sequence[str], identity: str, now_at: int
) -> EmailMessage:
    """The summary of one period."""
    from jobmeter.reports import charts, markup  # alerts need no Matplotlib

    facts = gather(store, replace(request, top=mail.top), now_at)
    document = summary.arrange(facts)
    sections = [replace(section, limit=section.limit or MOST_ROWS) for section in document.sections]
    empty = [] if document.figures else ["No usage was recorded in this period."]
    document = replace(document, sections=sections, notes=[*empty, *document.notes])
    message = envelope(
        mail, to, document.title + ("" if facts.coverage.is_final else " (incomplete)"), identity
    )
    message.set_content(terminal.as_text(document))
    pictures = {
        f"chart{place}.{digest(identity)}@jobmeter": chart for place, chart in enumerate(document.charts)
    }
    html = markup.environment.get_template("mail.html").render(document=document, pictures=pictures)
    message.add_alternative(html, subtype="html")
    body: Any = message.get_body(["html"])
    for name, chart in pictures.items():
        body.add_related(charts.png(chart), "image", "png", cid=f"<{name}>", disposition="inline")
    message.add_attachment(
        b"".join(render.as_rows(usage.query(store, replace(request, by=("vc", "user"))), "csv")),
        "text",
        "csv",
        filename=f"usage-{request.period}-{request.first}.csv",
        params={"charset": "utf-8"},
    )
    return message
