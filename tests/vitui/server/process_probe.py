"""A script that runs Streamlit's command and reports the server's process-wide settings."""

import ctypes
import gc
import json
import os
import platform
import sys
import tempfile
import threading
import time
from pathlib import Path

from streamlit import runtime
from streamlit.web import cli

THREAD_COUNT = 8


def count_arenas():
    glibc = ctypes.CDLL(None)
    glibc.fopen.restype = ctypes.c_void_p
    with tempfile.NamedTemporaryFile() as report_file:
        stream = ctypes.c_void_p(glibc.fopen(os.fsencode(report_file.name), b"w"))
        glibc.malloc_info(0, stream)
        glibc.fclose(stream)
        return Path(report_file.name).read_text().count("<heap nr=")


def count_new_arenas():
    """Return how many arenas glibc creates for concurrent threads, or None without glibc."""
    if platform.libc_ver()[0] != "glibc":
        return None
    initial_arena_count, barrier = count_arenas(), threading.Barrier(THREAD_COUNT)

    def allocate_buffer():
        buffer = bytearray(10_000)
        barrier.wait()
        buffer.clear()

    threads = [threading.Thread(target=allocate_buffer) for _ in range(THREAD_COUNT)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return count_arenas() - initial_arena_count


def read_settings():
    collectable_ids = {id(tracked_object) for tracked_object in gc.get_objects()}
    frozen_module_names = [
        module_name
        for module_name, module in sys.modules.copy().items()
        if module_name.startswith("vit") and id(module) not in collectable_ids
    ]
    return {
        "switch_interval": sys.getswitchinterval(),
        "frozen_modules": frozen_module_names,
        "new_arena_count": count_new_arenas(),
    }


def write_settings_when_serving():
    while not runtime.exists():
        time.sleep(0.05)
    settings_path = Path(os.environ["SETTINGS_PATH"])
    partial_path = settings_path.with_suffix(".partial")
    partial_path.write_text(json.dumps(read_settings()))
    partial_path.rename(settings_path)


if __name__ == "__main__":
    threading.Thread(target=write_settings_when_serving, daemon=True).start()
    cli.main()
