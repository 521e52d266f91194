"""Child processes that cannot outlive this one."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

# The shell becomes the command, and leaves a watcher reading a pipe that only this process writes to.
# However this process ends, the pipe closes, and the watcher kills the child's process group.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class Child:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        log: IO[bytes] | None = None,
    ) -> None:
        self.name = name
        self._command, self._env, self.log = command, env, log
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", *self._command],
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=self.log,
            env=self._env,
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops its children in order
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def stop(self, within_s: float = 30) -> None:
        """Wait for it to end after `ask_to_stop`, and kill it if it does not."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within_s)
        self._process.communicate()  # closes the pipe

    def close(self) -> None:
        self.ask_to_stop()
        self.stop()
