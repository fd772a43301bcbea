"""A real terminal: a tmux server on a socket of its own."""

import os
import shlex
import subprocess
import tempfile

from tests.support.jobs import wait_until


class Terminal:
    """Runs a command, and then shows "exit status N" and keeps the screen."""

    def __init__(self, command, folder, size=(80, 24), env=None):
        # Not in `folder`, whose path may be too long for a socket.
        self._sockets = tempfile.TemporaryDirectory()
        script = f'{shlex.join(map(str, command))}; echo "exit status $?"; exec cat'
        variables = [word for item in (env or {}).items() for word in ("-e", "=".join(item))]
        geometry = ("-x", str(size[0]), "-y", str(size[1]))
        self._tmux("new-session", "-d", *geometry, "-c", folder, *variables, "sh", "-c", script)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._tmux("kill-server", check=False)
        self._sockets.cleanup()

    def screen(self, *options):
        return self._tmux("capture-pane", "-p", *options)

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def sees(self, text):
        try:
            return wait_until(lambda: text in (screen := self.screen("-J")) and screen, repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.screen()}") from None

    def _tmux(self, *words, check=True):
        socket = os.path.join(self._sockets.name, "tmux")
        command = ["tmux", "-u", "-f", os.devnull, "-S", socket, *words]
        environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
        options = {"capture_output": True, "encoding": "utf-8", "timeout": 60, "check": check}
        return subprocess.run(command, env=environment | {"LC_ALL": "C.UTF-8"}, **options).stdout
