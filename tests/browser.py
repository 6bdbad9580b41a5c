"""Helpers that run the server and Chromium for tests, benchmarks and scripts."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.helpers import ROOT_DIRECTORY

# The headless shell has no browser UI to start, so each page takes less CPU time.
CHROMIUM_PATH = next(
    filter(
        None,
        map(
            shutil.which,
            ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"],
        ),
    ),
    None,
)
# With the toy model as the default, a server does not compute vit-small's results as it starts.
TOY_MODEL_ARGUMENTS = ("--", "--model", "toy")
STREAMLIT_COMMAND = (sys.executable, "-m", "streamlit", "run")
# A shared server would otherwise compute every page ahead, for about 20 s in each test worker.
NO_WARM_UP_COMMAND = (
    sys.executable,
    "-c",
    "from vitui.app import warm_up; warm_up.WARM_UP_IDLE_SECONDS = 1e9;"
    "from streamlit.web.cli import main; main()",
    "run",
    "app.py",
)
expect.set_options(timeout=60_000)

PLAIN_HTTP_HOST = "vit.test"  # unlike 127.0.0.1, not a secure context
FAKE_ENVIRONMENT_FLAGS = (
    f"--host-resolver-rules=MAP {PLAIN_HTTP_HOST} 127.0.0.1",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
)
# A page lives for seconds, so optimizing its JavaScript costs more CPU time than it saves, and so
# does building the address bar's popups for each window. Benchmarks do not use these flags.
LOW_CPU_FLAGS = (
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--js-flags=--no-maglev --no-turbofan --no-flush-bytecode --min-semi-space-size=64",
    "--process-per-site",  # see ContextPool
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    # Only the last --disable-features applies, so the rest are repeated from Playwright's defaults.
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,"
    "HttpsFirstBalancedModeAutoEnable,MediaRouter,PaintHolding,ThirdPartyStoragePartitioning,"
    "AvoidCorsURLLoaderRestartOnRedirect,OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,"
    "PreconnectToSearch",
)
# Streamlit's decorative animations make Chromium composite 60 frames a second on the CPU.
DISABLE_ANIMATIONS_SCRIPT = """{
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    [data-testid*=Skeleton], [data-testid*=Spinner], [data-testid=stStatusWidget],
    [data-testid=stExpander], [data-testid=stProgress] {
      &, * { animation: none !important; transition: none !important; }
    }`);
  document.adoptedStyleSheets.push(sheet);
}"""
VIEWPORT = {"width": 1280, "height": 800}

# Adds 300 ms to each round trip, and drops outgoing messages while `window.isDisconnected` is set.
LATENCY_SCRIPT = """{
  const traffic = (window.traffic = { delayedCount: 0, lastDeliveryTime: 0, awaitsReply: false });
  const delayCall = (action) => {
    traffic.delayedCount++;
    setTimeout(() => {
      traffic.delayedCount--;
      traffic.lastDeliveryTime = Date.now();
      action();
    }, 150);
  };
  window.WebSocket = class extends WebSocket {
    constructor(...args) {
      super(...args);
      window.socket = this;
      super.addEventListener("message", () => { traffic.awaitsReply = false; });
    }
    send(data) {
      if (window.isDisconnected) return;
      delayCall(() => { traffic.awaitsReply = true; super.send(data); });
    }
    addEventListener(type, listener, options) {
      const delayedListener = (event) => delayCall(() => listener(event));
      super.addEventListener(type, type === "message" ? delayedListener : listener, options);
    }
  };
}"""


@dataclass
class Server:
    url: str
    process: subprocess.Popen


def find_free_port():
    with socket.socket() as tcp_socket:
        tcp_socket.bind(("127.0.0.1", 0))
        return tcp_socket.getsockname()[1]


def copy_log(pipe, log_lines):
    """Append each line of `pipe` to `log_lines`, and write it to this process's stderr."""
    with pipe:
        for line in pipe:
            log_lines.append(line)
            os.write(2, line)


@contextmanager
def run_server(
    *arguments, command=(*STREAMLIT_COMMAND, "app.py"), cwd=ROOT_DIRECTORY, port=None, **environment
):
    port = port or find_free_port()
    flags = [
        "--server.port",
        str(port),
        "--server.address",
        "127.0.0.1",
        "--server.headless",
        "true",
    ]
    process = subprocess.Popen(
        [*command, *flags, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    log_lines = []
    log_reader = threading.Thread(target=copy_log, args=[process.stderr, log_lines], daemon=True)
    log_reader.start()
    try:
        deadline = time.monotonic() + 90
        while True:
            with socket.socket() as tcp_socket:
                if tcp_socket.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None, f"The server exited with status {process.returncode}."
            assert time.monotonic() < deadline, f"The server did not open port {port} in 90 s."
            time.sleep(0.02)
        yield Server(f"http://127.0.0.1:{port}", process)
    finally:
        process.kill()
        process.wait()
        log_reader.join(timeout=5)  # a child of the server may still hold the pipe
    log_text = b"".join(log_lines).decode(errors="replace")
    assert "Exception in thread" not in log_text, f"A thread of the server raised:\n{log_text}"


@contextmanager
def launch_chromium(*flags):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM_PATH, args=["--disable-background-networking", *flags]
        )


class ContextPool:
    """Browser contexts that keep one origin's front end downloaded and compiled between tests.

    The first page of each context stays open, which keeps the renderer process and its caches.
    """

    def __init__(self, browser, origin):
        self._browser, self._origin, self._idle_contexts = browser, origin, []

    @contextmanager
    def lease_context(self):
        """Yield a context that is not in use and has no cookies, storage or routes."""
        context = self._idle_contexts.pop() if self._idle_contexts else self._create_context()
        yield context
        first_page, *test_pages = context.pages
        if first_page.evaluate("'__pwClock' in window"):  # a fake clock cannot be uninstalled
            context.close()
            return
        for page in test_pages:
            page.close()
        context.unroute_all()
        context.set_offline(False)
        context.clear_permissions()
        cdp_session = context.new_cdp_session(first_page)
        cdp_session.send(
            "Storage.clearDataForOrigin", {"origin": self._origin, "storageTypes": "all"}
        )
        cdp_session.detach()
        self._idle_contexts.append(context)

    def _create_context(self):
        context = self._browser.new_context(viewport=VIEWPORT)
        context.new_page().goto(f"{self._origin}/_stcore/health")
        return context


def wait_until_idle(page):
    """Wait until `page` has rendered completely, and assert that it shows no exception."""
    expect(page.get_by_text("Try this", exact=True)).to_be_visible()
    page.wait_for_timeout(100)
    expect(page.locator("[data-testid=stSkeleton], .figure-grid:empty")).to_have_count(0)
    page.wait_for_selector("[data-test-script-state=notRunning]", timeout=120_000)
    expect(page.get_by_test_id("stException")).to_have_count(0)


def wait_for_delayed_messages(page):
    """Wait until a page opened with `has_latency=True` has no message in transit and is idle.

    The socket must be inactive for longer than the 200 ms by which Streamlit debounces a widget.
    """
    page.wait_for_function(
        """(startTime) => !traffic.delayedCount && !traffic.awaitsReply
          && Date.now() - Math.max(startTime, traffic.lastDeliveryTime) > 250
          && document.querySelector("[data-test-script-state=notRunning]")""",
        arg=page.evaluate("Date.now()"),
        polling=50,
        timeout=120_000,
    )
    wait_until_idle(page)


def find_canvas(page, title):
    return page.locator(f'canvas[aria-label^="{title}"]').first


def get_canvas_position(canvas, x_fraction, y_fraction):
    """Return a pixel position. Both fractions are of the width, since legends change the height."""
    canvas_width = canvas.bounding_box()["width"]
    return {"x": x_fraction * canvas_width, "y": y_fraction * canvas_width}


def get_cell_center(canvas, cell_index, grid_size):
    """Return the viewport (x, y) of the center of `cell_index` in a square grid on `canvas`."""
    canvas.scroll_into_view_if_needed()
    bounding_box = canvas.bounding_box()
    row_index, column_index = divmod(cell_index, grid_size)
    cell_size = bounding_box["width"] / grid_size
    return bounding_box["x"] + (column_index + 0.5) * cell_size, bounding_box["y"] + (
        row_index + 0.5
    ) * cell_size


def get_query_params(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def set_uploader_file(page, filename, file_bytes, container_test_id="stSidebar"):
    page.get_by_test_id(container_test_id).locator("input[type=file]").first.set_input_files(
        {"name": filename, "mimeType": "application/octet-stream", "buffer": file_bytes}
    )


def upload_files(page, files):
    page.locator(".uploader input[multiple]").set_input_files(
        [
            {"name": name, "mimeType": "application/octet-stream", "buffer": file_bytes}
            for name, file_bytes in files.items()
        ]
    )


def upload_directory(page, directory):
    page.locator(".uploader input[webkitdirectory]").set_input_files(directory)


def click_button(page, button_name):
    page.get_by_test_id("stMain").get_by_role("button", name=button_name).click()


def download_file(page, button_name):
    with page.expect_download() as download:
        click_button(page, button_name)
    return download.value.path()


def choose_option(page, menu_name, option_text):
    wait_until_idle(page)
    page.get_by_role("combobox", name=menu_name).click()
    page.get_by_role("option", name=option_text).click()


def expect_classes(page, *titles):
    expect(page.locator(".example-gallery header b")).to_have_text(titles)


def expect_selected_photo(page, filename):
    photo_menu = page.get_by_test_id("stSidebar").get_by_role("combobox", name="Photo")
    expect(photo_menu).to_have_value(filename)


def navigate_to_page(page, page_spec):
    if page_spec.section:
        page.get_by_test_id("stTopNavSection").filter(has_text=page_spec.section).last.click()
    page.locator(
        "[data-testid=stTopNavLink]:visible, [data-testid=stTopNavDropdownLink]:visible"
    ).filter(has_text=page_spec.title).last.click()
