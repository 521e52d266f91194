from contextlib import ExitStack, closing
from itertools import count

import pytest

from tests.producers.collectors.polling import Polling, source


@pytest.fixture
def closed():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def polling(closed, tmp_path):
    """Makes a collector, with a memory of its own, of a `[[sources]]` table."""
    numbers = count()
    return lambda **table: closed(Polling(source(**table), tmp_path / f"collector{next(numbers)}"))


@pytest.fixture
def seen(api, polling):
    """A collector of the test module's own `api`."""
    return polling(**api.settings())
