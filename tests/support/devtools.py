"""Drive a page in headless Chromium with real input events, through the DevTools pipe."""

import json
import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count

import pytest

from support.browser import BROWSER_COMMANDS, TIMEOUT_SECONDS

SHIFT, CONTROL = 8, 2

# Chromium reads commands from descriptor 3 and writes to descriptor 4.
_LAUNCH_SCRIPT = 'exec "$@" 3<&0 4>&1 >/dev/null </dev/null'


class Page:
    """One browser tab. `errors` collects its uncaught exceptions."""

    def __init__(self, process):
        self.errors = []
        self._process, self._buffer, self._message_ids = process, b"", count(1)
        self._session = {}
        target = self.send_command("Target.createTarget", url="about:blank")
        self._session = self.send_command("Target.attachToTarget", **target, flatten=True)
        self.send_command("Runtime.enable")
        self.send_command("Page.enable")

    def send_command(self, method, **parameters):
        """Send a DevTools command and return its result."""
        message_id = self._write_message(method, parameters)
        reply = self._read_until(lambda message: message.get("id") == message_id)
        assert "error" not in reply, reply
        return reply["result"]

    def load_file(self, path, width=1366, height=768):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send_command("Emulation.setDeviceMetricsOverride", **metrics)
        self._write_message("Page.navigate", {"url": path.resolve().as_uri()})
        self._read_until(lambda message: message.get("method") == "Page.loadEventFired")

    def evaluate_script(self, expression):
        reply = self.send_command("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def get_text(self, selector):
        return self.evaluate_script(f"document.querySelector({json.dumps(selector)}).textContent")

    def get_center(self, selector):
        return self.evaluate_script(
            f"{{ const box = document.querySelector({json.dumps(selector)})"
            ".getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }"
        )

    def press_keys(self, *keys, modifiers=0):
        for key in keys:
            text = {"text": key} if len(key) == 1 and not modifiers else {}
            for event in ({"type": "keyDown", **text}, {"type": "keyUp"}):
                self.send_command("Input.dispatchKeyEvent", key=key, modifiers=modifiers, **event)

    def drag_element(self, selector, delta_x=0, delta_y=0):
        """Press the mouse at the center of `selector`, move it and release it."""
        x, y = self.get_center(selector)
        for event, fraction in (("mousePressed", 0), ("mouseMoved", 1), ("mouseReleased", 1)):
            position = {"x": x + fraction * delta_x, "y": y + fraction * delta_y}
            self.send_command(
                "Input.dispatchMouseEvent", type=event, button="left", clickCount=1, **position
            )

    def click_element(self, selector):
        self.drag_element(selector)

    @contextmanager
    def expect_download(self, path):
        """Wait, after the block, until the page has downloaded the file `path`."""
        directory = str(path.resolve().parent)
        self.send_command("Browser.setDownloadBehavior", behavior="allow", downloadPath=directory)
        yield
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (path.exists() and path.stat().st_size):
            assert time.monotonic() < deadline, f"{path} was not downloaded"
            time.sleep(0.05)

    def _write_message(self, method, parameters):
        message = {"id": next(self._message_ids), "method": method, "params": parameters}
        self._process.stdin.write(json.dumps(message | self._session).encode() + b"\0")
        self._process.stdin.flush()
        return message["id"]

    def _read_until(self, is_expected):
        while True:
            while b"\0" not in self._buffer:
                is_ready, _, _ = select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)
                chunk = is_ready and os.read(self._process.stdout.fileno(), 1 << 16)
                assert chunk, "the browser did not answer"
                self._buffer += chunk
            data, _, self._buffer = self._buffer.partition(b"\0")
            message = json.loads(data)
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"]["exceptionDetails"])
            if is_expected(message):
                return message


@contextmanager
def open_page(profile_directory):
    """Start Chromium and yield a `Page`. Fail if the page throws an exception."""
    browser = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
    if not browser or sys.platform == "win32":
        pytest.skip("this test needs Chrome or Chromium on the PATH, and a POSIX shell")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking"]
    command = [browser, *flags, "--remote-debugging-pipe", f"--user-data-dir={profile_directory}"]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["sh", "-c", _LAUNCH_SCRIPT, "sh", *command], **streams) as process:
        try:
            page = Page(process)
            yield page
            assert not page.errors
        finally:
            process.terminate()
