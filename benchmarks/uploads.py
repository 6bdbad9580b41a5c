"""Uploads: a class with full sets, slow connections, a killed server, and phone-sized sets.

`python -m benchmarks.uploads --help` lists the cases and the size options.
"""

import argparse
import io
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import numpy as np
from PIL import Image

import vitcore
from benchmarks.client import connect_client
from benchmarks.measurement import (
    make_camera_jpeg,
    print_table,
    read_memory_mb,
    run_monitored_server,
)
from benchmarks.upload_client import TabStorage
from tests.browser import run_server
from tests.helpers import SAMPLE_DIRECTORY, encode_image
from vitcore.checkpoints.head_file import serialize_head

CLASS_COUNT = 3
SLOW_BODY_BYTES, SLOW_BYTES_PER_SECOND = 49_000_000, 100_000


def make_jpegs(image_count):
    """Return distinct 640×480 JPEGs of about 100 kB, each a collage of four crops of samples."""
    rng = np.random.default_rng(0)
    samples = [Image.open(path).convert("RGB") for path in sorted(SAMPLE_DIRECTORY.glob("*.webp"))]

    def make_crop():
        sample = samples[rng.integers(len(samples))]
        left, top = rng.uniform(0, 0.5, 2) * sample.size
        box = left, top, left + sample.width / 2, top + sample.height / 2
        return np.asarray(sample.resize((320, 240), Image.Resampling.BILINEAR, box))

    def make_jpeg():
        pixels = np.vstack([np.hstack([make_crop(), make_crop()]) for _ in range(2)])
        noise = rng.integers(-9, 10, (480, 640, 1), dtype=np.int16)
        return encode_image((pixels + noise).clip(0, 255).astype(np.uint8), "JPEG", quality=90)

    return [make_jpeg() for _ in range(image_count)]


def build_set(jpegs, model_name):
    """Return `jpegs` by path, in directories that are named after classes of `model_name`."""
    class_names = vitcore.load(model_name).labels[:CLASS_COUNT]
    return {
        f"set/{class_names[index % CLASS_COUNT]}/{index}.jpg": jpeg
        for index, jpeg in enumerate(jpegs)
    }


def read_accuracy(client):
    headline = client.read_figures()["accuracy"]["panels"][0]
    return f"{headline['title']} {headline['caption']}"


def measure_health_latencies(url, stop_event):
    """Return the seconds that each health check waits for the server's event loop."""
    latencies = []
    while not stop_event.wait(0.2):
        start_time = time.perf_counter()
        urlopen(f"{url}/_stcore/health").close()
        latencies.append(time.perf_counter() - start_time)
    return latencies


def measure_class(options):
    """Users with a set each, as many with one phone photo, and large files, all at once."""
    camera_jpegs = [make_camera_jpeg(seed) for seed in range(4)]
    jpegs = make_jpegs(options.photos - options.phone_photos)
    files = build_set(camera_jpegs[: options.phone_photos] + jpegs, options.model)
    tiff = encode_image(Image.open(io.BytesIO(camera_jpegs[0])).resize((5700, 4300)), "TIFF")
    accuracies, single_latencies, large_latencies = [], [], []

    def upload_set(client, user_index):
        # A decoder ignores the suffix, so every user has distinct files and the same accuracy.
        suffix = str(user_index).encode()
        client.run_page("your_photos")
        client.upload_set({path: content + suffix for path, content in files.items()})
        accuracies.append(read_accuracy(client))

    def upload_file(client, user_index, content, latencies):
        client.run_page("start")
        time.sleep(user_index)  # so that they arrive while the sets do
        latencies.append(client.upload_file(content + str(user_index).encode()))

    tasks = [(upload_set, index) for index in range(options.users)]
    tasks += [
        (upload_file, index, camera_jpegs[index % 4], single_latencies)
        for index in range(options.users)
    ]
    tasks += [(upload_file, 10, tiff, large_latencies)] * options.large_files
    with (
        run_monitored_server("--", "--model", options.model) as (server, memory_samples),
        ExitStack() as stack,
        ThreadPoolExecutor(len(tasks) + 1) as executor,
    ):
        clients = [stack.enter_context(connect_client(server.url)) for _ in tasks]
        start_time, stop_event = time.monotonic(), threading.Event()
        health_future = executor.submit(measure_health_latencies, server.url, stop_event)
        try:
            list(executor.map(lambda client, task: task[0](client, *task[1:]), clients, tasks))
        finally:
            stop_event.set()
        elapsed_seconds = time.monotonic() - start_time
        for client in clients[options.users :]:  # the sets have evicted these photos
            client.run_page("jigsaw")
        kept_count = sum(client.query.get("photo") == "upload 1" for client in clients)
        peak_mb = read_memory_mb(server)
    counts = sum((client.uploads.request_counts for client in clients), Counter())
    errors = [error for client in clients for error in client.errors]
    errors += [str(entry) for client in clients for entry in client.uploads.list_entries("skipped")]
    stored_count = sum(len(client.uploads.list_entries("file")) for client in clients)
    yield "rejections and errors", f"{len(errors)} {set(errors) or ''}"
    yield "files sent, in a manifest, sent again", (counts["file"], stored_count, counts["restore"])
    yield "single files still selected at the end", f"{kept_count} of {len(tasks) - options.users}"
    yield "sets by accuracy", dict(Counter(accuracies))
    yield "peak MB: resident, anonymous", f"{peak_mb:.0f}, {max(memory_samples):.0f}"
    yield (
        "seconds for all; script runs",
        (f"{elapsed_seconds:.0f}; {sum(client.script_run_count for client in clients)}"),
    )
    for name, latencies in {
        "one photo to its label": single_latencies,
        f"a {len(tiff) / 1e6:.0f} MB file to its label": large_latencies,
        "a health check": health_future.result(),
    }.items():
        if latencies:
            yield f"{name}, s: median, maximum", f"{median(latencies):.2f}, {max(latencies):.2f}"


@contextmanager
def send_slow_body(url, bytes_per_second):
    """Keep a large upload open that sends 1 MB, then `bytes_per_second`. Retry it if it aborts."""
    stop_event, started_event = threading.Event(), threading.Event()

    def send_body(uploads):
        is_retry = False
        while not stop_event.is_set():
            connection = uploads.start_request("file", SLOW_BODY_BYTES, is_retry=is_retry)
            started_event.set()
            with closing(connection), suppress(OSError):
                connection.send(bytes(1_000_000))
                while not stop_event.wait(0.1):
                    connection.send(bytes(bytes_per_second // 10))
            is_retry = True

    with connect_client(url) as client, ThreadPoolExecutor(1) as executor:
        client.run_page("start")
        client.uploads.sync_manifest()
        executor.submit(send_body, client.uploads)
        started_event.wait()
        try:
            yield
        finally:
            stop_event.set()


def measure_slow_connections(options):
    """A phone photo beside two stalled and two slow uploads, and a shutdown beside one."""
    jpeg, latencies_by_count = make_camera_jpeg(0), {0: [], 4: []}
    with run_server("--", "--model", options.model) as server:
        with connect_client(server.url) as client:
            client.run_page("start")
            for round_index in range(6):  # alternating, since the machine's speed drifts
                rates = [0, 0, SLOW_BYTES_PER_SECOND, SLOW_BYTES_PER_SECOND] * (round_index % 2)
                with ExitStack() as stack:
                    for rate in rates:
                        stack.enter_context(send_slow_body(server.url, rate))
                    latencies_by_count[len(rates)] += [
                        client.upload_file(jpeg + bytes([round_index, index])) for index in range(3)
                    ]
            assert not client.errors, client.errors
        with send_slow_body(server.url, 0):
            time.sleep(1)  # the server starts to read the body
            start_time = time.monotonic()
            server.process.send_signal(signal.SIGTERM)
            server.process.wait(120)
            exit_seconds = time.monotonic() - start_time
    alone, contended = map(median, latencies_by_count.values())
    yield (
        f"a {len(jpeg) / 1e6:.1f} MB photo to its label, s: alone, beside four slow uploads",
        f"{alone:.2f}, {contended:.2f} ({contended / alone:.2f}×)",
    )
    yield "SIGTERM to exit with a stalled upload, s", f"{exit_seconds:.1f}"


def measure_failover(options):
    """One tab with each kind of upload, before its server is killed and on another server."""
    jpegs, model = make_jpegs(min(options.photos, 60)), vitcore.load(options.model)
    files = build_set(jpegs, options.model)
    with tempfile.TemporaryDirectory() as directory:
        for path, content in files.items():
            Path(directory, path).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, path).write_bytes(content)
        head_file = serialize_head(vitcore.fit_head(model, f"{directory}/set", progress=False))
    np.save(array_file := io.BytesIO(), model.prepare(SAMPLE_DIRECTORY / "coffee.webp"))
    # The page that takes each upload, its category, and a set or a file.
    uploads = [
        ("start", "uploads", make_camera_jpeg(0)),
        ("your_photos", "photos", files),
        ("your_labels", "examples", files),
        ("start", "head", head_file),
        ("check_my_code", "tensor", array_file.getvalue()),
    ]
    storage, expected_pages = TabStorage(), []
    with run_server("--", "--model", options.model) as server:  # killed at the end of the block
        for slug, category, content in uploads:
            with connect_client(server.url, storage) as client:
                client.run_page(slug)
                initial_figures = client.read_figures()
                if isinstance(content, dict):
                    client.upload_set(content, category, slug)
                else:
                    client.upload_file(content, category, category, slug)
                assert not client.errors, client.errors
                assert client.read_figures() != initial_figures, f"{category} changed no figure."
                expected_pages.append((slug, category, client.query, client.read_figures()))
    with run_server("--", "--model", options.model) as server:
        for slug, category, query, expected_figures in expected_pages:
            with connect_client(server.url, storage, **query) as client:
                seconds = client.run_page(slug)
                restore_count = client.uploads.request_counts["restore"]
                verdict = "identical" if client.read_figures() == expected_figures else "DIFFERENT"
                yield (
                    f"{category} on another server",
                    (
                        f"{verdict} figures; {len(client.errors)} errors; "
                        f"{restore_count} files sent again; {seconds:.1f} s"
                    ),
                )


def measure_phone_sets(options):
    """One user with a set of 12-megapixel photos, on each page that takes a set."""
    files = build_set([*map(make_camera_jpeg, range(options.phone_set))], options.model)
    for slug, category in ("your_photos", "photos"), ("your_labels", "examples"):
        with (
            run_monitored_server("--", "--model", options.model) as (server, memory_samples),
            connect_client(server.url) as client,
        ):
            client.run_page(slug)
            start_time = time.monotonic()
            client.upload_set(files, category, slug)
            stored_mb = sum(map(len, client.uploads.storage.files.values())) / 1e6
            yield (
                f"{len(files)} phone photos on {slug}",
                (
                    f"{time.monotonic() - start_time:.0f} s; {stored_mb:.0f} MB stored; "
                    f"{client.uploads.request_counts['restore']} files sent again; "
                    f"{len(client.errors)} errors; peak {max(memory_samples):.0f} MB"
                ),
            )


CASES = {
    "class": measure_class,
    "slow": measure_slow_connections,
    "failover": measure_failover,
    "phone": measure_phone_sets,
}


def main(arguments=()):
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="to run")
    parser.add_argument("--model", default="toy", help="a built-in model with labels")
    parser.add_argument("--users", type=int, default=30, help="with a set, and with one photo")
    parser.add_argument("--photos", type=int, default=300, help="in each user's set")
    parser.add_argument("--phone-photos", type=int, choices=range(5), default=3, help="of those")
    parser.add_argument("--large-files", type=int, default=4, help="of 74 MB")
    parser.add_argument("--phone-set", type=int, default=100, help="photos in the phone case")
    options = parser.parse_args(arguments)
    for case_name in options.cases:
        print_table([case_name, "result"], CASES[case_name](options))


if __name__ == "__main__":
    main(sys.argv[1:])
