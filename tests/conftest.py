import gc
import json
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import streamlit as st
from hypothesis import settings
from safetensors.numpy import load_file, save_file
from threadpoolctl import threadpool_limits

import vitcore
from tests.browser import (
    CHROMIUM_PATH,
    DISABLE_ANIMATIONS_SCRIPT,
    FAKE_ENVIRONMENT_FLAGS,
    LATENCY_SCRIPT,
    LOW_CPU_FLAGS,
    NO_WARM_UP_COMMAND,
    VIEWPORT,
    ContextPool,
    launch_chromium,
    run_server,
    wait_for_delayed_messages,
    wait_until_idle,
)
from tests.helpers import CHECKPOINT_DIRECTORY, SAMPLE_DIRECTORY
from vitui.server import image_sets, options

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

MAX_WORKER_COUNT = 4  # each worker has a browser, a server and loaded models


def pytest_xdist_auto_num_workers(config):
    """Run the whole suite in parallel, and a selection of paths or keywords in this process."""
    if config.args_source != config.ArgsSource.TESTPATHS or config.option.keyword:
        return 0
    # The extra worker computes while the others wait on simulated latency.
    return min(os.process_cpu_count() + 1, MAX_WORKER_COUNT)


def pytest_configure(config):
    # In each server that a test starts, idle BLAS threads sleep instead of spinning.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
    if hasattr(config, "workerinput"):
        threadpool_limits(1, user_api="blas")  # the workers already use every core


def pytest_collection_finish():
    gc.freeze()  # as the server does: its sweep thread collects every few pages


@pytest.fixture(scope="session")
def toy_model():
    return vitcore.load("toy")


@pytest.fixture(scope="session")
def mini_model():
    """Load a randomly initialized two-layer timm checkpoint with two register tokens."""
    return vitcore.load(CHECKPOINT_DIRECTORY / "timm_layerscale_registers")


@pytest.fixture(scope="session")
def small_model():
    return vitcore.load("vit-small")


@pytest.fixture(scope="session")
def coffee_image():
    return vitcore.read_image(SAMPLE_DIRECTORY / "coffee.webp")


@pytest.fixture(scope="session")
def browser():
    if CHROMIUM_PATH is None:
        message = "Chromium is not on the PATH."
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    with launch_chromium(*LOW_CPU_FLAGS, *FAKE_ENVIRONMENT_FLAGS) as chromium:
        yield chromium


@pytest.fixture(scope="session")
def context_pools():
    """Return a dict from the origin of each shared server to its ContextPool."""
    return {}


@pytest.fixture(scope="session")
def server(browser, context_pools, small_model):
    with run_server(command=NO_WARM_UP_COMMAND) as shared_server:
        context_pools[shared_server.url] = ContextPool(browser, shared_server.url)
        yield shared_server


@pytest.fixture
def open_page(browser, context_pools):
    """Yield a function that opens a URL in a new session and returns the page.

    A script error or a cross-origin request fails the test. `context_options` are passed to
    `new_context`; any option except `viewport` requires a new context, which loads more slowly.
    """
    exit_stack, errors = ExitStack(), []

    def open_url(url, should_wait_until_idle=True, has_latency=False, **context_options):
        origin = "/".join(url.split("/")[:3])
        viewport = context_options.pop("viewport", VIEWPORT)
        if origin in context_pools and not context_options:
            context = context_pools[origin].lease_context()
        else:
            context = closing(browser.new_context(viewport=viewport, **context_options))
        page = exit_stack.enter_context(context).new_page()
        if page.viewport_size != viewport:
            page.set_viewport_size(viewport)
        page.on("pageerror", lambda error: errors.append(error))

        def record_cross_origin_request(request):
            if not request.url.startswith((origin, "blob:", "data:")):
                errors.append(request.url)

        page.on("request", record_cross_origin_request)
        page.add_init_script(DISABLE_ANIMATIONS_SCRIPT)
        if has_latency:
            page.add_init_script(LATENCY_SCRIPT)
        page.sent_frames = []
        page.on(
            "websocket",
            lambda socket: socket.on("framesent", lambda frame: page.sent_frames.append(frame)),
        )
        page.goto(url)
        if should_wait_until_idle and has_latency:
            wait_for_delayed_messages(page)
        elif should_wait_until_idle:
            wait_until_idle(page)
        return page

    yield open_url
    exit_stack.close()
    assert not errors


@pytest.fixture
def copy_checkpoint(tmp_path):
    """Return a function that copies a reference checkpoint and modifies its config or tensors."""

    def create_copy(checkpoint_name, tensors=lambda state_dict: state_dict, **config_overrides):
        checkpoint_directory = shutil.copytree(
            CHECKPOINT_DIRECTORY / checkpoint_name,
            Path(tempfile.mkdtemp(dir=tmp_path), checkpoint_name),
        )
        config_path, weights_path = (
            checkpoint_directory / "config.json",
            checkpoint_directory / "model.safetensors",
        )
        config_path.write_text(json.dumps(json.loads(config_path.read_text()) | config_overrides))
        if weights_path.exists():
            save_file(tensors(load_file(weights_path)), weights_path)
        return checkpoint_directory

    return create_copy


@pytest.fixture
def restart_app(monkeypatch):
    """Yield a function that sets the command-line arguments and clears the app's caches."""

    def restart_with_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["app.py", *map(str, arguments)])
        for cached_function in (
            options.get_options,
            options.get_model_specs,
            image_sets.load_host_images,
        ):
            cached_function.cache_clear()
        st.cache_resource.clear()

    yield restart_with_arguments
    restart_with_arguments()
