"""Load test: thirty concurrent users, ten of them with a 12-megapixel upload."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.client import connect_client
from benchmarks.measurement import make_camera_jpeg, print_table, read_memory_mb
from tests.browser import run_server
from tests.helpers import ROOT_DIRECTORY
from vitui.app.layout.navigation import PAGE_SPECS
from vitui.app.state import settings

USER_COUNT, UPLOADER_COUNT = 30, 10
DURATION_SECONDS = int(os.environ.get("SECONDS_IN_CLASS", 600))
CHECKOUT_DIRECTORY = os.environ.get("CHECKOUT", ROOT_DIRECTORY)  # the version to measure
THINK_TIME_RANGE_SECONDS = (4, 12)
# Only pages that exist in every release, so that checkouts are comparable.
COMMON_PAGE_SPECS = [
    page_spec
    for page_spec in PAGE_SPECS
    if page_spec.slug not in ("your_labels", "your_photos", "compare")
]
# By page slug: the setting that a user changes, and its candidate values.
INTERACTIONS = {
    "shape_trace": (settings.TRACE_STEP, ["tokens", "attention.weights", "mlp.gelu", "logits"]),
    "jigsaw": (settings.SHUFFLE_SEED, range(1, 500)),
    "cost": (settings.COST_PATCH_SIZE, range(1, 33)),
    "wrong_reshape": (settings.INPUT_BUG, ["flat reshape", "wrong axes", "channels first"]),
    "attention": (settings.QUERY_TOKEN_INDEX, range(197)),
    "encoder_block": (settings.BLOCK_TAB, settings.BLOCK_TAB.options),
    "positions": (settings.POSITIONS_TAB, settings.POSITIONS_TAB.options),
    "why_this_label": (settings.MASKED_PATCHES, [str(i) for i in range(196)]),
    "check_my_code": (settings.INPUT_EXAMPLE, ["BGR", "sideways", "correct"]),
    "vit_vs_cnn": (settings.TRAINING_TASK, settings.TRAINING_TASK.options),
}


def simulate_user(url, user_index, image_data, deadline):
    """Browse until `deadline`. Return a list of (seconds, action name), and the page errors."""
    rng, timings = random.Random(user_index), []
    with connect_client(url) as client:
        timings.append((client.run_page("start"), "arrival"))
        if image_data:
            timings.append((client.upload_file(image_data), "upload"))
        for page_spec in COMMON_PAGE_SPECS * 20:
            setting, candidate_values = INTERACTIONS.get(page_spec.slug, (None, ()))
            for action_index in range(3 if setting else 1):
                time.sleep(rng.uniform(*THINK_TIME_RANGE_SECONDS))
                if time.monotonic() > deadline:
                    return timings, client.errors
                if action_index == 0:
                    latency_seconds = client.run_page(page_spec.slug)
                else:
                    new_value = rng.choice(candidate_values)
                    latency_seconds = client.set_widget_value(
                        page_spec.slug, setting.key, new_value
                    )
                timings.append((latency_seconds, page_spec.title))
    return timings, client.errors


def main():
    upload_payloads = [
        make_camera_jpeg(seed) if seed < UPLOADER_COUNT else None for seed in range(USER_COUNT)
    ]
    with (
        run_server(cwd=CHECKOUT_DIRECTORY) as server,
        ThreadPoolExecutor(USER_COUNT) as executor,
    ):
        with connect_client(server.url) as warmup_client:
            warmup_client.run_page("start")
        deadline, memory_samples = time.monotonic() + DURATION_SECONDS, []
        futures = [
            executor.submit(simulate_user, server.url, user_index, image_data, deadline)
            for user_index, image_data in enumerate(upload_payloads)
        ]
        for _ in range(10):
            time.sleep(DURATION_SECONDS / 10)
            memory_samples.append(f"{read_memory_mb(server, 'RssAnon'):.0f}")
        timings, errors = [], []
        for future in futures:
            user_timings, user_errors = future.result()
            timings += user_timings
            errors += user_errors
    latencies = [latency_seconds for latency_seconds, _ in timings]
    slowest_timings = sorted(timings)[-len(timings) // 20 :]
    slowest_actions = Counter(action_name for _, action_name in slowest_timings).most_common(6)
    rows = [
        ("gestures", len(latencies)),
        ("errors", len(errors)),
        ("median gesture, ms", f"{1000 * np.median(latencies):,.0f}"),
        ("95th percentile, ms", f"{1000 * np.percentile(latencies, 95):,.0f}"),
        (
            "the slowest 5%",
            ", ".join(
                f"{action_name} {action_count}" for action_name, action_count in slowest_actions
            ),
        ),
        ("memory after each tenth, MB", " ".join(memory_samples)),
    ]
    print_table(["a class of thirty", ""], rows)
    print(*set(errors), sep="\n")
