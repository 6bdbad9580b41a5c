"""A smoke test of the package installed in ENV: `python -m scripts.check_installed ENV`."""

import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.browser import find_canvas, launch_chromium, run_server, wait_until_idle
from vitui.app.layout.navigation import PAGE_SPECS

venv_directory = Path(sys.argv[1])
list_files_script = (
    "import importlib.metadata as m, vitcore; vitcore.load('toy');"
    "print(*{f.parts[0] for f in m.files('vit-explorer')})"
)
top_level_names = subprocess.check_output(
    [venv_directory / "bin/python", "-c", list_files_script], cwd=venv_directory, text=True
)
installed_packages = {name for name in top_level_names.split() if "." not in name}
expected_packages = {"vitcore", "vitviz", "vitui"}
assert installed_packages == expected_packages, (
    f"Installed {installed_packages}; expected {expected_packages}."
)

png_path = venv_directory / "slide.png"
save_png_script = (
    "import sys, numpy, vitcore, vitviz;"
    "vitviz.jigsaw(vitcore.load('toy'), numpy.eye(64)).save(sys.argv[1])"
)
subprocess.check_call(
    [venv_directory / "bin/python", "-c", save_png_script, png_path], cwd=venv_directory
)
png_width = Image.open(png_path).width
assert png_width >= 1600, f"The saved PNG is {png_width} pixels wide; expected at least 1600."

command = [venv_directory / "bin/vit-explorer", "--model", "vit-tiny"]
with run_server(command=command, cwd=venv_directory) as server, launch_chromium() as browser:
    page = browser.new_page()
    for page_spec in [*PAGE_SPECS[1:], None]:
        page.goto(f"{server.url}/{page_spec.slug if page_spec else ''}")
        wait_until_idle(page)
    assert "espresso" in find_canvas(page, "From photo").get_attribute("aria-label")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("vit-tiny")
    expect(page.locator("html")).to_have_css("font-size", "15px")  # set by the packaged theme
print("The installed app starts, with its theme, pages and samples, and saves a PNG.")
