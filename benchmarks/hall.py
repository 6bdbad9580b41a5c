"""Stress test: a hundred uploads, bursts of large files, and contention with an expensive job.

Memory is the anonymous resident set (RssAnon), sampled every 10 ms.
"""

import io
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain
from statistics import median

import numpy as np
import pillow_heif
from PIL import Image

from benchmarks.client import connect_client
from benchmarks.measurement import make_camera_jpeg, print_table, run_monitored_server
from tests.helpers import encode_image
from vitui.app.layout.navigation import PAGE_SPECS


def measure_concurrent_users(user_count=100):
    """Return a summary of `user_count` sessions that each upload an image and open five pages.

    All stay connected until the last has finished, and every fifth reloads once.
    """
    jpeg_payloads = [make_camera_jpeg(seed) for seed in range(4)]
    finish_barrier = threading.Barrier(user_count)
    latencies = []

    def simulate_user(url, user_index):
        rng = random.Random(user_index)
        time.sleep(rng.uniform(0, 5) if user_index < 30 else rng.uniform(15, 75))
        with ExitStack() as connection_stack:
            model_name = "vit-base" if user_index % 25 == 3 else "vit-small"
            initial_client = client = connection_stack.enter_context(
                connect_client(url, model=model_name)
            )
            client.run_page("start")
            unique_image_data = jpeg_payloads[user_index % 4] + bytes([user_index])
            latencies.append(client.upload_file(unique_image_data))
            for slug in ("patches", "jigsaw", "attention", "shape_trace", "start"):
                time.sleep(rng.uniform(0, 60))
                if slug == "attention" and user_index % 5 == 0:
                    connection_stack.close()
                    client = connection_stack.enter_context(
                        connect_client(url, initial_client.uploads.storage, **initial_client.query)
                    )
                latencies.append(client.run_page(slug))
            finish_barrier.wait(600)
            return {*initial_client.errors, *client.errors}

    with (
        run_monitored_server() as (server, memory_samples),
        ThreadPoolExecutor(user_count) as executor,
    ):
        errors = [*chain(*executor.map(partial(simulate_user, server.url), range(user_count)))]
        memory_summary = " ".join(
            f"{np.median(chunk):.0f}" for chunk in np.array_split(memory_samples, 10)
        )
        latency_summary = "median wait {:.1f} s, 95th percentile {:.1f} s".format(
            *np.percentile(latencies, [50, 95])
        )
        return (
            f"{len(errors)} errors; peak {max(memory_samples):.0f} MB; "
            f"by tenths {memory_summary}; {latency_summary}"
        )


def measure_upload_burst(image_data, user_count):
    def send_upload(url, _):
        with connect_client(url) as client:
            client.run_page("start")
            client.upload_file(image_data)
            return client.errors

    with (
        run_monitored_server() as (server, memory_samples),
        ThreadPoolExecutor(user_count) as executor,
    ):
        start_time = time.monotonic()
        errors = [*chain(*executor.map(partial(send_upload, server.url), range(user_count)))]
        elapsed_seconds = time.monotonic() - start_time
        return (
            f"{len(errors)} refused; peak {max(memory_samples):.0f} MB; "
            f"{elapsed_seconds:.0f} s for all"
        )


def measure_single_user(model_name, slugs):
    with (
        run_monitored_server() as (server, memory_samples),
        connect_client(server.url, model=model_name) as client,
    ):
        for slug in slugs:
            client.run_page(slug)
        memory_summary = (
            f"{memory_samples[-1]:.0f} MB, and {max(memory_samples):.0f} MB at the peak"
        )
        return f"{len(client.errors)} errors; {memory_summary}"


def measure_contention():
    """Return a summary of shuffle latency without and with a vit-base explanation at 384 pixels."""
    with run_monitored_server() as (server, _), connect_client(server.url) as shuffle_client:

        def measure_shuffles(seeds):
            return [shuffle_client.set_widget_value("jigsaw", "seed", seed) for seed in seeds]

        shuffle_client.run_page("jigsaw")
        idle_latencies = measure_shuffles(range(100, 200, 10))
        with connect_client(server.url, model="vit-base", resolution="384") as explain_client:
            explain_client.request_rerun("why_this_label")
            contended_latencies = measure_shuffles(range(200, 400, 10))
        return (
            f"{1000 * median(idle_latencies):.0f} ms alone; beside it "
            f"{1000 * median(contended_latencies):.0f} ms, and "
            f"{1000 * max(contended_latencies):.0f} ms at worst"
        )


def main():
    pillow_heif.register_heif_opener()
    large_image = Image.open(io.BytesIO(make_camera_jpeg(0))).resize((8064, 6048))
    heic_data = encode_image(large_image, "HEIF", quality=50, enc_params={"preset": "ultrafast"})
    tiff_data = encode_image(large_image.resize((5700, 4300)), "TIFF")
    cases = {
        "100 visitors with 12-megapixel uploads": measure_concurrent_users,
        "ten 48-megapixel HEICs at once": partial(measure_upload_burst, heic_data, 10),
        f"six {len(tiff_data) / 1e6:.0f} MB TIFFs at once": partial(
            measure_upload_burst, tiff_data, 6
        ),
        "one visitor on vit-base": partial(
            measure_single_user, "vit-base", ["start", "jigsaw", "attention"]
        ),
        "one visitor on siglip-base, every page": partial(
            measure_single_user, "siglip-base", [page_spec.slug for page_spec in PAGE_SPECS]
        ),
        "a light gesture and a heavy visitor": measure_contention,
    }
    print_table(
        ["what", "result"], ((case_name, run_case()) for case_name, run_case in cases.items())
    )
