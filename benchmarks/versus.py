"""The Jigsaw page on vit-base, compared with the baseline app and the minimal app."""

import compileall
import time
from functools import partial
from statistics import median

from benchmarks.measurement import (
    format_median_range,
    make_camera_jpeg,
    measure_paint_ms,
    print_table,
    read_memory_mb,
)
from tests.browser import STREAMLIT_COMMAND, launch_chromium, run_server, set_uploader_file
from tests.helpers import ROOT_DIRECTORY

APPS = {
    "this app": ("app.py", "/jigsaw?model=vit-base", "p[role=status]"),
    "usual": ("benchmarks/baseline_app.py", "/", "img"),
    "floor": ("benchmarks/minimal_app.py", "/", "[data-testid=stText]"),
}
PAUSE_MS = 2000  # think time between actions
ROUND_COUNT = 3
# Jigsaw shows the original's prediction first, and this panel once it has both.
COMPLETE_RESULT_SELECTORS = {"this app": 'canvas[aria-label^="Largest change"]'}
# Playwright's `wait_for_selector` polls as rarely as every 500 ms.
_HAS_ELEMENT_SCRIPT = """(selector) => {
  const main = document.querySelector("[data-testid=stMain]");
  const hosts = main?.querySelectorAll("[data-testid=stBidiComponentIsolated]") ?? [];
  const roots = [main, ...[...hosts].map((host) => host.shadowRoot)];
  return roots.some((root) => root?.querySelector(selector));
}"""


def measure_session(browser, app_name, upload_payloads):
    script_path, url_path, result_selector = APPS[app_name]
    measurements, page = {}, browser.new_page(viewport={"width": 1280, "height": 800})

    def measure_action(metric_name, action, pause_ms=PAUSE_MS):
        page.wait_for_timeout(pause_ms)
        measurements.setdefault(metric_name, []).append(
            measure_paint_ms(page, action, result_selector)
        )

    def measure_upload(image_data):
        page.wait_for_timeout(PAUSE_MS)
        upload_image = partial(set_uploader_file, page, "a.jpg", image_data)
        last_ms = measure_paint_ms(page, upload_image, result_selector, stable_ms=PAUSE_MS)
        first_ms = page.evaluate("firstChangeMs") if app_name == "this app" else last_ms
        measurements.setdefault("12-megapixel upload to its label", []).append(first_ms)
        measurements.setdefault("12-megapixel upload to both predictions", []).append(last_ms)

    def toggle_positions():
        page.locator("label", has_text="Position embeddings").click()

    def click_shuffle():
        page.get_by_role("button", name="Shuffle", exact=True).click()

    start_time = time.perf_counter()
    with run_server(command=(*STREAMLIT_COMMAND, script_path)) as server:
        page.goto(server.url + url_path)
        for metric_name, selector in {
            "server start to first prediction": result_selector,
            "server start to both predictions": COMPLETE_RESULT_SELECTORS.get(
                app_name, result_selector
            ),
        }.items():
            page.wait_for_function(_HAS_ELEMENT_SCRIPT, arg=selector, polling=10, timeout=120_000)
            measurements[metric_name] = [1000 * (time.perf_counter() - start_time)]
        measure_action("positions toggle, first time", toggle_positions)
        for _ in range(5):
            measure_action("positions toggle, repeated", toggle_positions)
        if app_name != "floor":
            for _ in range(3):
                measure_action("a new shuffle", click_shuffle)
            for _ in range(3):
                measure_action("a new shuffle, with no pause", click_shuffle, pause_ms=0)
            measure_action(
                "positions toggle, first time, with no pause", toggle_positions, pause_ms=0
            )
            measure_action("positions toggle, repeated", toggle_positions)
            for image_data in upload_payloads:
                measure_upload(image_data)
        measurements["peak memory, with mapped files, MB"] = [read_memory_mb(server)]
    page.close()
    return measurements


def main():
    for package_name in ("vitcore", "vitviz", "vitui"):  # as pip did for the usual app's libraries
        compileall.compile_dir(ROOT_DIRECTORY / package_name, quiet=1)
    upload_payloads, measurements_by_app = (
        [make_camera_jpeg(seed) for seed in range(2)],
        {app_name: {} for app_name in APPS},
    )
    with launch_chromium() as browser:
        for _ in range(ROUND_COUNT):
            for app_name, measurements in measurements_by_app.items():
                for metric_name, metric_values in measure_session(
                    browser, app_name, upload_payloads
                ).items():
                    measurements.setdefault(metric_name, []).extend(metric_values)
    rows = [
        (
            metric_name,
            *(
                format_median_range(measurements[metric_name])
                if metric_name in measurements
                else ""
                for measurements in measurements_by_app.values()
            ),
            f"{median(measurements_by_app['usual'][metric_name]) / median(explorer_values):.1f}×",
        )
        for metric_name, explorer_values in measurements_by_app["this app"].items()
    ]
    print_table(["ms: median (range)", *APPS, "usual ÷ this"], rows)
