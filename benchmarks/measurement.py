"""Timing, memory and formatting helpers for the benchmarks."""

import os
import re
import statistics
import threading
import time
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.client import connect_client
from tests.browser import run_server
from tests.helpers import SAMPLE_DIRECTORY, encode_image

# Runs in the page. It measures from the input event to the last frame in which the signature of the
# selected elements changed, once the script run has ended and stableMs have passed with no change.
_PAINT_TIMER_SCRIPT = """([selector, waitsForScriptEnd, stableMs]) => {
  const queryAll = (root, query) => [...root.querySelectorAll(query),
    ...[...root.querySelectorAll("[data-testid=stBidiComponentIsolated]")]
      .flatMap((host) => (host.shadowRoot ? [...host.shadowRoot.querySelectorAll(query)] : []))];
  const canvasIds = new WeakMap();
  let nextCanvasId = 0;
  const getNodeSignature = (node) => {
    if (node.tagName === "IMG") return node.complete ? node.src : "";
    if (node.dataset.drawn) return node.dataset.drawn;
    if (node.tagName !== "CANVAS") return node.textContent;
    if (!canvasIds.has(node)) canvasIds.set(node, nextCanvasId++);
    return canvasIds.get(node);
  };
  const getPageSignature = () =>
    queryAll(document.querySelector("[data-testid=stMain]"), selector).map(getNodeSignature).join();
  let previousSignature = getPageSignature(), startTime, changeTime;
  window.firstChangeMs = null;
  const recordStartTime = (event) => {
    if (!changeTime) startTime = event.timeStamp;
  };
  for (const type of ["pointerup", "keydown", "change"]) {
    addEventListener(type, recordStartTime, { capture: true });
  }
  // A "change" event does not leave the uploader's shadow root.
  addEventListener("input", (event) => {
    if (event.composedPath()[0].type === "file") recordStartTime(event);
  }, { capture: true });
  // The page looks idle while the server holds a run's messages, so the socket is watched too.
  if (!window.socketState) {
    const state = (window.socketState = { awaitsReply: false, replyTime: 0 });
    const recordReply = () =>
      Object.assign(state, { awaitsReply: false, replyTime: performance.now() });
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (data) {
      state.awaitsReply = true;
      this.addEventListener("message", recordReply);
      send.call(this, data);
    };
  }
  window.lastChangeMs = new Promise((resolve, reject) => {
    const checkFrame = () => {
      const now = performance.now(), signature = getPageSignature();
      if (startTime && signature !== previousSignature) changeTime = now;
      previousSignature = signature;
      if (changeTime) window.firstChangeMs ??= changeTime - startTime;
      const isIdle = !socketState.awaitsReply && now - socketState.replyTime > 300
        && document.querySelector("[data-test-script-state=notRunning]");
      if (changeTime && (isIdle || !waitsForScriptEnd) && now - changeTime > stableMs) {
        resolve(changeTime - startTime);
      } else if (startTime && now - startTime > 90000) {
        reject(new Error(`No stable change of "${selector}" within 90 s.`));
      } else {
        requestAnimationFrame(checkFrame);
      }
    };
    requestAnimationFrame(checkFrame);
  });
}"""
RESULT_SELECTOR = "canvas, table, img, [data-testid=stText], [data-testid=stMarkdown] p"


def measure_paint_ms(page, action, result_selector=None, stable_ms=300):
    """Call `action`, and return the milliseconds from its input event to the last repaint.

    With `result_selector`, watch only those elements, and do not wait for the script run to end.
    """
    page.evaluate(
        _PAINT_TIMER_SCRIPT, [result_selector or RESULT_SELECTOR, not result_selector, stable_ms]
    )
    action()
    return page.evaluate("window.lastChangeMs")


def measure_call_ms(function, repeat_count=5):
    function()
    durations_ms = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    return durations_ms


def format_median_range(measurements):
    """Return `measurements` formatted as "median (min–max)"."""
    return (
        f"{statistics.median(measurements):,.0f} "
        f"({min(measurements):,.0f}–{max(measurements):,.0f})"
    )


def read_memory_mb(server, field_name="VmHWM"):
    """Return /proc status `field_name` in MB: VmHWM (peak resident) or RssAnon (anonymous)."""
    status_text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field_name}:\s+(\d+)", status_text)[1]) * 1024 / 1e6


def read_cpu_seconds(server):
    """Return the user and system CPU time that `server` has used."""
    stat_fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(stat_fields[11]) + int(stat_fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def run_monitored_server(*arguments):
    """Yield a warmed-up server and a growing list of its RssAnon in MB, sampled every 10 ms."""
    with run_server(*arguments) as server:
        memory_samples, stop_event = [], threading.Event()

        def sample_memory():
            while not stop_event.wait(0.01):
                memory_samples.append(read_memory_mb(server, "RssAnon"))

        with connect_client(server.url) as initial_client:
            initial_client.run_page("start")
        sampler_thread = threading.Thread(target=sample_memory)
        sampler_thread.start()
        try:
            yield server, memory_samples
        finally:
            stop_event.set()
            sampler_thread.join()


def make_camera_jpeg(seed):
    """Return a 12-megapixel JPEG with noise, a few megabytes like a phone camera file."""
    sample_name = ("cat", "rocket", "astronaut", "coffee")[seed % 4]
    pixels = np.asarray(
        Image.open(SAMPLE_DIRECTORY / f"{sample_name}.webp").convert("RGB").resize((4032, 3024))
    )
    noise = np.random.default_rng(seed).integers(-9, 10, (3024, 4032, 1), dtype=np.int16)
    return encode_image((pixels + noise).clip(0, 255).astype(np.uint8), "JPEG", quality=90)


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
