"""Run a script in a report page, in headless Chrome or Chromium."""

import html
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

BROWSER_COMMANDS = ("google-chrome", "chrome", "chromium", "chromium-browser")
BROWSER_FLAGS = ("--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom")
TIMEOUT_SECONDS = 120

ERROR_HANDLER = """<script>
const errors = [];
window.onerror = (message) => errors.push(message);
</script>"""
# The page itself defines getById and queryAll.
SCRIPT_RUNNER = """<script>
const getTexts = (selector) => queryAll(selector).map((element) => element.textContent.trim());
const clickByText = (text, root = "body") => queryAll(`${root} :is(button, label, a)`)
  .find((element) => element.textContent.trim() === text).click();
function setValue(id, value, eventType = "input") {
  getById(id).value = value;
  getById(id).dispatchEvent(new Event(eventType));
}
const observed = {};
</script>
<script>{ SCRIPT }</script>
<script>parent.document.body.replaceChildren(JSON.stringify({ errors, observed }));</script>"""
# A headless window has a minimum width of 500 pixels, and an iframe has none.
HOST_PAGE = '<body><iframe srcdoc="{page}" width="{width}" height="900"></iframe></body>'


def run_in_browser(page, script, width=1300):
    """Run `script` in the HTML file `page`, in a viewport of `width` pixels.

    Returns the object `observed`, which the script fills. Any JavaScript error fails the test.
    """
    browser = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
    if not browser:
        pytest.skip("there is no Chrome or Chromium on the PATH")
    source = page.read_text("utf-8").replace("</head>", ERROR_HANDLER + "</head>")
    source = source.replace("</body>", SCRIPT_RUNNER.replace("SCRIPT", script) + "</body>")
    # Relative to the host page, a link to a section would navigate the iframe.
    source = source.replace("<head>", '<head><base href="about:srcdoc">')
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        host_page = Path(directory, "index.html")
        host_page.write_text(HOST_PAGE.format(page=html.escape(source), width=width), "utf-8")
        command = [browser, *BROWSER_FLAGS, f"--user-data-dir={directory}/profile"]
        process = subprocess.run(
            [*command, host_page.as_uri()], capture_output=True, check=True, timeout=TIMEOUT_SECONDS
        )
    match = re.search(r"<body>(\{.*\})\s*</body>", process.stdout.decode(), re.DOTALL)
    output = json.loads(html.unescape(match[1]))
    assert not output["errors"], output["errors"]
    return output["observed"]
