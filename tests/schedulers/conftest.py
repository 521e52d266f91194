"""A collector on a real scheduler, whose polls go into a real store."""

import json
from contextlib import ExitStack, closing

import pytest
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from tests.events import load
from tests.producers.collectors.polling import Polling, source


class Collecting(Polling):
    def __init__(self, settings, folder, store, jobmeter):
        super().__init__(settings, folder)
        self._store, self._jobmeter, self._stored = store, jobmeter, 0

    def poll(self, at=None):
        return super().poll(at or now_at())

    def poll_once_ready(self):
        """A server that has just started may refuse a poll or two, which the loop would repeat."""
        patient = Retrying(
            retry=retry_if_exception_type(JobmeterError),
            stop=stop_after_delay(60),
            wait=wait_fixed(0.5),
            reraise=True,
        )
        return patient(self.poll)

    def report(self, *arguments):
        """The rows of `jobmeter report` for all that has been polled."""
        load(self._store, *self.polls[self._stored :])
        self._stored = len(self.polls)
        done = self._jobmeter("report", "--period", "all", "--format", "json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def collect(store, jobmeter, tmp_path):
    """Makes a collector of a `[[sources]]` table."""
    with ExitStack() as stack:
        yield lambda **table: stack.enter_context(
            closing(Collecting(source(**table), tmp_path / "collectors", store, jobmeter))
        )
