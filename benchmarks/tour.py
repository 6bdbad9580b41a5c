"""Interaction latency of every control on every page, for one user on the default model."""

import time
from functools import partial
from statistics import median

from benchmarks.measurement import (
    make_camera_jpeg,
    measure_paint_ms,
    print_table,
    read_cpu_seconds,
    read_memory_mb,
)
from tests.browser import (
    STREAMLIT_COMMAND,
    find_canvas,
    get_canvas_position,
    launch_chromium,
    navigate_to_page,
    run_server,
    set_uploader_file,
    wait_until_idle,
)
from vitui.app.layout.navigation import PAGE_SPECS
from vitui.app.warm_up import WARM_UP_IDLE_SECONDS

_IDLE_CPU_SECONDS = 0.2  # in any 5 s; above this, the server is still prefetching


def make_press_action(control_label):
    def press_control(page):
        controls = page.get_by_test_id("stMain").locator("label, button, [role=tab]")
        controls.get_by_text(control_label, exact=True).first.click()

    return press_control


def make_key_action(label, key="ArrowUp"):
    """Return an action that presses `key` in the number input or slider named `label`."""
    return lambda page: page.locator(f'[data-testid=stMain] input[aria-label="{label}"]').press(key)


def make_select_action(label, option):
    def select_option(page):
        page.get_by_role("combobox", name=label).first.click()
        page.get_by_role("option", name=option).first.click()

    return select_option


def make_click_action(panel_title):
    return lambda page: find_canvas(page, panel_title).click(
        position=get_canvas_position(find_canvas(page, panel_title), 0.4, 0.3)
    )


def make_tab_actions(*tab_names):
    return {f"tab: {tab_name}": make_press_action(tab_name) for tab_name in tab_names}


ACTIONS_BY_PAGE = {
    "Patches": {"patch size": make_key_action("Patch size", "ArrowLeft")},
    "Shape trace": {"layer": make_key_action("Layer"), "step": make_select_action("Step", "tokens")}
    | make_tab_actions("What if")
    | {"size": make_press_action("H")},
    "Jigsaw": {
        "positions": make_press_action("Position embeddings"),
        "shuffle": make_press_action("Shuffle"),
        "piece size": make_key_action("Piece size, in patches"),
        "read-out": make_press_action("mean"),
        "row": make_key_action("Chosen token"),
    },
    "Cost": {"patch size": make_key_action("Patch size", "ArrowLeft")}
    | make_tab_actions("Will it fit?")
    | {"batch": make_key_action("Batch"), "kernel": make_press_action("eager")},
    "Wrong reshape": {"bug": make_press_action("wrong axes")},
    "Attention": {
        "pin a patch": make_click_action("Layer"),
        "head": make_click_action("Every head"),
    }
    | {"layer": make_key_action("Layer")}
    | make_tab_actions("One weight")
    | {"key": make_click_action("The key")}
    | make_tab_actions("Rollout", "Distance"),
    "Encoder block": {"switch": make_press_action("MLP")}
    | make_tab_actions("What mixes tokens")
    | {"patch": make_click_action("The patch to")}
    | make_tab_actions("The answer forms", "Why this design"),
    "Positions": make_tab_actions("Another resolution")
    | {"resolution": make_select_action("Stretch to", "256")}
    | make_tab_actions("Patch embedding"),
    "Why this label": {
        "class": make_select_action("Class", "cup #968"),
        "paint": make_click_action("Paint"),
    },
    "Check my code": {"pipeline": make_select_action("Try a pipeline", "sideways")}
    | make_tab_actions("My patchify")
    | {"patchify": make_select_action("Try a patchify", "column order")},
    "ViT vs CNN": {
        "shift": make_key_action("Shift right, in pixels", "ArrowRight"),
        "task": make_press_action("which is left"),
    },
    "Your labels": make_tab_actions("From words", "From a file"),
    "Your photos": {"set": make_press_action("textures")},
    "Compare": {
        "photo": make_select_action("The other photo", "rocket"),
        "mask": make_press_action("Mask the background"),
    }
    | make_tab_actions("Two models"),
    "Start": {
        "photo": make_select_action("Photo", "rocket"),
        "resolution": make_select_action("Resolution", "256"),
    },
}

# Returns the maximum duration in ms of 50 pointer moves. Each synchronously redraws linked panels.
_HOVER_TIMER_SCRIPT = """(node) => {
  const box = node.getBoundingClientRect();
  const maxMs = Math.max(...Array.from({ length: 50 }, (_, i) => {
    const startTime = performance.now();
    const clientX = box.x + (i / 50) * box.width, clientY = box.y + (i / 60) * box.height;
    node.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY }));
    return performance.now() - startTime;
  }));
  // A remaining hover would hide the next gesture's result.
  node.dispatchEvent(new PointerEvent("pointerleave", { pointerType: "mouse" }));
  return maxMs;
}"""


def wait_until_warm(server):
    """Wait until `server` has prefetched the default sample's results, and uses no CPU."""
    previous_seconds = -1
    while (cpu_seconds := read_cpu_seconds(server)) - previous_seconds > _IDLE_CPU_SECONDS:
        previous_seconds = cpu_seconds
        time.sleep(WARM_UP_IDLE_SECONDS + 2)


def measure_all_pages(page, url, measures_hover=False):
    """Return each action's (first change, last change) latency, and the slowest hover, in ms."""
    page.goto(url)
    wait_until_idle(page)
    latencies, max_hover_ms = {}, 0
    for page_spec in [*PAGE_SPECS[1:], PAGE_SPECS[0]]:
        open_action = partial(navigate_to_page, page_spec=page_spec)
        for action_name, action in (
            {"open": open_action} | ACTIONS_BY_PAGE[page_spec.title]
        ).items():
            last_change_ms = measure_paint_ms(page, partial(action, page))
            latencies[f"{page_spec.title}: {action_name}"] = (
                page.evaluate("firstChangeMs"),
                last_change_ms,
            )
            for canvas in page.locator("canvas[tabindex]").all() if measures_hover else []:
                max_hover_ms = max(max_hover_ms, canvas.evaluate(_HOVER_TIMER_SCRIPT))
    return latencies, max_hover_ms


def format_summary(latencies_ms, floor_ms):
    """Return the median and the maximum of `latencies_ms`, a dict by action name."""
    median_ms, slowest_name = median(latencies_ms.values()), max(latencies_ms, key=latencies_ms.get)
    return (
        f"median {median_ms:.0f} ms, {median_ms / floor_ms:.1f}× the floor; "
        f"worst {latencies_ms[slowest_name] / floor_ms:.1f}× ({slowest_name})"
    )


def measure_minimal_app_ms(page, url):
    page.goto(url)
    page.wait_for_selector("[data-testid=stMain] [data-testid=stText]")
    toggle_positions = partial(make_press_action("Position embeddings"), page)
    return median(measure_paint_ms(page, toggle_positions) for _ in range(15))


def main():
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        with run_server(command=(*STREAMLIT_COMMAND, "benchmarks/minimal_app.py")) as server:
            minimal_ms = measure_minimal_app_ms(page, server.url)
            with_widgets_ms = measure_minimal_app_ms(page, f"{server.url}?widgets")
        with run_server() as server:
            wait_until_warm(server)
            cold_latencies, max_hover_ms = measure_all_pages(page, server.url, measures_hover=True)
            peak_mb = read_memory_mb(server)
            warm_runs = [measure_all_pages(page, server.url)[0] for _ in range(2)]
        with run_server() as server:
            page.goto(server.url)
            wait_until_idle(page)
            upload_image = partial(set_uploader_file, page, "a.jpg", make_camera_jpeg(0))
            upload_ms = measure_paint_ms(page, upload_image, result_selector="canvas")
            page.wait_for_timeout(1000)
            evidence_ms = measure_paint_ms(
                page,
                partial(navigate_to_page, page, PAGE_SPECS[9]),
                result_selector='[aria-label^="Evidence"]',
            )
    rows, opening_latencies, gesture_latencies = [], {}, {}
    for action_name, (_, cold_ms) in cold_latencies.items():
        first_change_ms, last_change_ms = map(
            median, zip(*(run_latencies[action_name] for run_latencies in warm_runs))
        )
        is_opening = action_name.endswith(": open")
        (opening_latencies if is_opening else gesture_latencies)[action_name] = last_change_ms
        cells = (f"{latency_ms:,.0f}" for latency_ms in (cold_ms, first_change_ms, last_change_ms))
        rows.append((action_name, *cells, f"{last_change_ms / minimal_ms:.1f}×"))
    print_table(["ms", "first time", "repeated: first change", "last change", "÷ floor"], rows)
    print(f"Floor: {minimal_ms:.0f} ms, or {with_widgets_ms:.0f} with the widgets of a usual page.")
    print(f"Repeated gestures: {format_summary(gesture_latencies, minimal_ms)}.")
    print(f"Opening a page: {format_summary(opening_latencies, minimal_ms)}.")
    print(f"Slowest hover: {max_hover_ms:.1f} ms. Peak memory: {peak_mb:.0f} MB.")
    print(
        f"A 12-megapixel upload to its label: {upload_ms:.0f} ms. Then its evidence map: "
        f"{evidence_ms:.0f} ms.\n"
    )
