"""Server options, startup errors and the launchers."""

import ast
import shutil
import subprocess
import sys

import pytest
import requests
from playwright.sync_api import expect

import vitcore
import vitui
from tests.apps import get_page_text, run_page
from tests.browser import STREAMLIT_COMMAND, find_canvas, find_free_port, run_server
from tests.helpers import CHECKPOINT_DIRECTORY, ROOT_DIRECTORY
from tests.mock_hub import run_mock_hub
from vitcore.checkpoints.hub import resolve_checkpoint
from vitui.app import startup
from vitui.app.layout import sharing
from vitui.server import command, options

HF_VIT_DIRECTORY = CHECKPOINT_DIRECTORY / "hf_vit"
BARE_WEIGHTS_PATH = CHECKPOINT_DIRECTORY / "hf_vit_bare.safetensors"


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        (
            ["--model", HF_VIT_DIRECTORY, "--std", "0,5;0,5"],
            "--std: got '0,5;0,5'; expected one number",
        ),
        (["--model", HF_VIT_DIRECTORY, "--std", "58.4"], "--std applies to values from 0 to 1"),
        (["--model", "./mistyped"], "no such folder"),
        (["--model", BARE_WEIGHTS_PATH], '--like "vit-base"'),
        (["--like", "vit-base"], "requires --model"),
        (["--modle", "x"], "--modle is not a known option"),
        (["--memory-mb", "8"], "an integer of at least 32"),
        (["--share", "maybe"], "expected on, off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_startup_invalid_option_exits_with_message(arguments, expected_message):
    flags = [
        "--server.headless=true",
        "--server.address=127.0.0.1",
        f"--server.port={find_free_port()}",
    ]
    argv = [*STREAMLIT_COMMAND, "app.py", *flags, "--", *map(str, arguments)]
    completed_process = subprocess.run(
        argv, cwd=ROOT_DIRECTORY, capture_output=True, text=True, timeout=60
    )
    assert completed_process.returncode != 0
    assert (
        expected_message in completed_process.stderr and "Traceback" not in completed_process.stderr
    )


def test_validate_options_model_over_memory_budget_exits(restart_app, tmp_path):
    restart_app(
        "--model",
        shutil.copytree(resolve_checkpoint("vit-small"), tmp_path / "custom"),
        "--memory-mb",
        60,
    )
    with pytest.raises(SystemExit, match="Allow more with --memory-mb"):
        startup.validate_options()


def test_command_equal_option_values_forwards_both(monkeypatch):
    streamlit_arguments = []
    monkeypatch.setattr(sys, "argv", ["x", "--memory-mb", "8000", "--server.port", "8000"])
    monkeypatch.setattr(command.internals, "run_streamlit", streamlit_arguments.extend)
    command.main()
    assert streamlit_arguments[3:] == ["--server.port", "8000", "--", "--memory-mb=8000"]


def test_secrets_hub_id_and_list_value_configure_model(open_page, tmp_path):
    secrets_path = tmp_path / "secrets.toml"
    secrets_path.write_text('VIT_MODEL = "someone/flowers"\nVIT_MEAN = [0, 0.5, 1]\nVIT_STD = 1')
    with run_mock_hub(HF_VIT_DIRECTORY) as hub:
        hub.finish_event.set()
        with run_server("--secrets.files", secrets_path, **hub.get_environment(tmp_path)) as server:
            page = open_page(f"{server.url}/patches?photo=gradient")
            expect(page.get_by_role("combobox", name="Model")).to_have_value("flowers")
            # The gradient's pixel at y 8, x 8 is (8/31, 8/31, 0).
            expect(page.get_by_text("patches[5] = 0.258 -0.242 -1.000")).to_be_visible()


def test_model_option_hub_id_downloads_once_with_class_names(open_page, tmp_path):
    with run_mock_hub(HF_VIT_DIRECTORY) as hub:
        hub.finish_event.set()
        with run_server(
            "--", "--model", "someone/flowers", **hub.get_environment(tmp_path)
        ) as server:
            canvas = find_canvas(open_page(server.url), "From photo")
            assert "bee" in canvas.get_attribute("aria-label")
        assert hub.download_count == 1


def test_model_option_missing_directory_reveals_path_only_in_log(restart_app, tmp_path, caplog):
    restart_app("--model", tmp_path / "custom")
    page_text = get_page_text(run_page("start", model="custom"))
    assert "could not be read" in page_text and str(tmp_path) not in page_text
    assert str(tmp_path) in caplog.text


@pytest.mark.parametrize(
    "flags, secrets, expected_address",
    [
        ([], {}, "localhost"),
        (["--share"], {}, "0.0.0.0"),
        ([], {"VIT_SHARE": True}, "0.0.0.0"),
        ([], {"VIT_SHARE": "false"}, "localhost"),
        (["--share", "off"], {"VIT_SHARE": 1}, "localhost"),
    ],
)
def test_command_listens_on_localhost_unless_shared(monkeypatch, flags, secrets, expected_address):
    streamlit_arguments = []
    monkeypatch.setattr(sys, "argv", ["x", *flags])
    monkeypatch.setattr(command.internals, "read_secrets", lambda: secrets)
    monkeypatch.setattr(command.internals, "run_streamlit", streamlit_arguments.extend)
    command.main()
    assert f"--server.address={expected_address}" in streamlit_arguments
    monkeypatch.setattr(
        sys, "argv", ["app.py", *streamlit_arguments[streamlit_arguments.index("--") + 1 :]]
    )
    assert bool(options.build_option_parser().parse_args().share) == (expected_address == "0.0.0.0")


@pytest.mark.parametrize(
    "flags, url, bind_address, expected_url",
    [
        ([], "http://localhost:8501/cost", None, None),
        (["--share"], "http://localhost:8501/cost", "localhost", None),
        (["--share"], "http://localhost:8501/cost", None, "http://192.0.2.7:8501/cost?p=8"),
        (["--share"], "https://example.org/cost", "127.0.0.1", "https://example.org/cost?p=8"),
        (["--share"], "https://example.org/~/+/cost", None, "https://example.org/cost?p=8"),
    ],
)
def test_build_public_url_returns_remotely_reachable_url_or_none(
    restart_app, monkeypatch, flags, url, bind_address, expected_url
):
    restart_app(*flags)
    monkeypatch.setattr(sharing.internals, "get_internal_ip", lambda: "192.0.2.7")
    monkeypatch.setattr(sharing.st, "get_option", {"server.address": bind_address}.get)
    assert sharing.build_public_url(url, {"p": "8"}) == expected_url


def test_app_older_python_logs_and_serves_version_error(capfd):
    script = (
        "import sys; from streamlit.web.cli import main;"
        "sys.version_info = (3, 12, 0, 'final', 0); main()"
    )
    with run_server(command=(sys.executable, "-c", script, "run", "app.py")) as server:
        response_texts = {requests.get(server.url + path).text for path in ("/", "/jigsaw")}
    [response_text] = response_texts
    assert response_text.startswith("ViT Explorer needs Python 3.15 or newer, not 3.12")
    assert response_text in capfd.readouterr().err
    ast.parse((ROOT_DIRECTORY / "app.py").read_text(), feature_version=(3, 9))


def test_get_model_specs_multiple_models_groups_options_by_position(restart_app):
    restart_app(
        "--mean", "0.1", "--model", "a/x", "--model", "b/x", "--heads", "6", "--like", "vit-tiny"
    )
    first_named_spec, second_named_spec = list(options.get_model_specs().items())[:2]
    assert first_named_spec == ("x", options.ModelSpec("a/x", mean=(0.1,)))
    assert second_named_spec == ("x (2)", options.ModelSpec("b/x", like="vit-tiny", heads=6))


def test_explore_loaded_models_are_served(open_page, mini_model):
    relabeled_model = vitcore.load(HF_VIT_DIRECTORY, labels=["one", "two", "three"])
    server = vitui.explore(relabeled_model, mini_model, browser=False, wait=False)
    try:
        page = open_page(f"{server.url}/compare?compare=Two+models")
        expect(page.locator('canvas[aria-label*="three 0."]')).to_be_visible()
        expect(page.locator('canvas[aria-label*=": class "]')).to_be_visible()
    finally:
        server.stop()


@pytest.mark.parametrize(
    "flags, expected_text",
    [
        (
            "--resize 36 --crop 32 --interpolation nearest --mean 0.1,0.2,0.3 --std 0.25",
            "resized to 36 on its short side (nearest), cropped to 32×32 and normalised with "
            "mean 0.1, 0.2, 0.3 and std 0.25.",
        ),
        (
            "--resize 32x48 --interpolation box --mean 0 --std 1",
            "resized to 32×48 (box) and normalised with mean 0 and std 1.",
        ),
        ("--transform base", "resized to 32×32 (bilinear) and normalised with mean 0.5"),
    ],
)
def test_sidebar_preprocessing_flags_are_applied_and_shown(flags, expected_text, restart_app):
    restart_app(
        "--model",
        BARE_WEIGHTS_PATH,
        "--like",
        HF_VIT_DIRECTORY,
        "--output",
        "softmax",
        *flags.split(),
    )
    startup.validate_options()
    assert expected_text in get_page_text(run_page("patches", model=BARE_WEIGHTS_PATH.name))


def test_validate_options_unstated_preprocessing_exits(restart_app):
    restart_app("--model", BARE_WEIGHTS_PATH, "--like", HF_VIT_DIRECTORY)
    with pytest.raises(SystemExit, match="--transform base"):
        startup.validate_options()


@pytest.mark.parametrize(
    "value, expected_size", [(256, 256), ([32, 48], (32, 48)), ((8, 8), (8, 8))]
)
def test_option_parser_resize_secret_is_parsed(value, expected_size, monkeypatch):
    monkeypatch.setattr(options.internals, "read_secrets", lambda: {"VIT_RESIZE": value})
    assert options.build_option_parser().parse_args([]).resize == expected_size
