import json
import subprocess
import sys
import time

import pytest

from tests.browser import TOY_MODEL_ARGUMENTS, run_server
from tests.helpers import ROOT_DIRECTORY
from vitui.server.process import SWITCH_INTERVAL_SECONDS


def test_configure_process_server_started_applies_every_setting(tmp_path):
    settings_path = tmp_path / "settings.json"
    command = (sys.executable, "-m", "tests.vitui.server.process_probe", "run", "app.py")
    with run_server(*TOY_MODEL_ARGUMENTS, command=command, SETTINGS_PATH=str(settings_path)):
        deadline = time.monotonic() + 60
        while not settings_path.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
    settings = json.loads(settings_path.read_text())
    assert settings["switch_interval"] == pytest.approx(SWITCH_INTERVAL_SECONDS)
    assert settings["new_arena_count"] in (0, None)
    expected_modules = {"vitcore", "vitviz", "vitui.server.sessions", "vitui.app.layout.shell"}
    assert expected_modules <= set(settings["frozen_modules"])


def read_settings_in_subprocess(import_statement):
    script = (
        f"{import_statement}; import json; from tests.vitui.server import process_probe;"
        "print(json.dumps(process_probe.read_settings()))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT_DIRECTORY))


def test_import_packages_leaves_process_settings_unchanged():
    expected_settings = read_settings_in_subprocess("import sys")
    actual_settings = read_settings_in_subprocess(
        "import vitcore, vitviz, vitui.app.startup, vitui.app.layout.shell, "
        "vitui.server.process, vitui.server.upload_route"
    )
    # The count varies with the arenas that other threads have left free, and is 0 under the limit.
    assert (actual_settings.pop("new_arena_count") == 0) == (
        expected_settings.pop("new_arena_count") == 0
    )
    assert actual_settings == expected_settings
