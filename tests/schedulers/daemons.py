"""The processes of one test cluster, which share a folder and listen on loopback."""

import os
import shutil
import socket
import subprocess
import time
from itertools import islice

import pytest

from jobmeter.children import Child

PATH = f"{os.environ['PATH']}:/usr/sbin"

# A server binds its port long after it is chosen. These are below those that the system hands out meanwhile,
# each is given once, and each process has a hundred to itself.
_PORTS = iter(range(20_000 + os.getpid() % 120 * 100, 32_768))


def require(*programs):
    if absent := [name for name in programs if not shutil.which(name, path=PATH)]:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{', '.join(absent)} not installed; run tests/schedulers/install-debian.sh")


def free_ports(count):
    return list(islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemons:
    def __init__(self, folder, env):
        self.folder, self.env, self._children = folder, env | {"PATH": PATH}, {}

    def start(self, name, *command):
        with (self.folder / f"{name}.out").open("ab") as log:
            self._children[name] = Child(name, [str(word) for word in command], self.env, log)

    def stop(self, name):
        child = self._children.pop(name)
        child.ask_to_stop()
        child.stop(within_s=15)

    def run(self, *command):
        line = [str(word) for word in command]
        done = subprocess.run(
            line, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"
        return done.stdout

    def wait(self, what, found, within_s=150):
        """Returns what `found` first gives that is true."""
        deadline = time.monotonic() + within_s
        while not (result := found()):
            for name, child in self._children.items():
                assert child.exit_code() is None, (self.folder / f"{name}.out").read_text()[-3000:]
            assert time.monotonic() < deadline, f"waited in vain for {what}; the logs are in {self.folder}"
            time.sleep(0.25)
        return result

    def close(self):
        for name in reversed(list(self._children)):
            self.stop(name)
