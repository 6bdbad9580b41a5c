"""Recorder of the README's animation: `python -m scripts.record_animation`."""

import io

from PIL import Image

from tests.browser import (
    NO_WARM_UP_COMMAND,
    launch_chromium,
    run_server,
    wait_until_idle,
)
from tests.helpers import ROOT_DIRECTORY

frames, durations_ms = [], []


def capture_frame(page, duration_ms):
    frames.append(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    durations_ms.append(duration_ms)


with run_server(command=NO_WARM_UP_COMMAND) as server, launch_chromium() as browser:
    page = browser.new_page(viewport={"width": 1280, "height": 780})
    page.goto(server.url)
    wait_until_idle(page)
    capture_frame(page, 2500)
    tag_box = page.locator(".flow .labels").get_by_text("patch 105").bounding_box()
    for dx, dy in [(0, -160), (25, -135), (65, -110), (50, -55), (-15, -70)]:  # in the photo
        page.mouse.move(tag_box["x"] + dx, tag_box["y"] + dy)
        capture_frame(page, 900)
    page.mouse.click(tag_box["x"] + dx, tag_box["y"] + dy)
    wait_until_idle(page)
    block_slider = page.get_by_role("slider", name="Block")
    for _ in range(12):
        block_slider.press("ArrowLeft")
    block_slider.evaluate("node => node.style.outline = 'none'")
    for _ in range(12):
        capture_frame(page, 350)
        block_slider.press("ArrowRight")
    page.get_by_text("Position embeddings", exact=True).click()
    page.get_by_text("no position", exact=True).wait_for()
    wait_until_idle(page)
    capture_frame(page, 3000)

frames[0].save(
    ROOT_DIRECTORY / "docs/film.webp",
    save_all=True,
    append_images=frames[1:],
    duration=durations_ms,
    loop=0,
    quality=86,
    method=6,
    minimize_size=True,
)
