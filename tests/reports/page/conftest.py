import socket
from contextlib import ExitStack

import pytest

from jobmeter.roles.page import open_page


@pytest.fixture
def serve():
    """Serves the page on a free port of loopback, and gives its link."""
    with ExitStack() as stack:

        def start(settings, store):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            return stack.enter_context(open_page(settings, store, listener))

        yield start
