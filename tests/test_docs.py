import importlib.util
import re
import shutil
from itertools import product
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.apps import assert_rendered, run_page
from tests.helpers import ROOT_DIRECTORY, SAMPLE_DIRECTORY
from vitui.server.options import DEFAULT_MODEL

LESSON_URL_PATHS = re.findall(
    r"\(http://localhost:8501(\S*?)\)", (ROOT_DIRECTORY / "docs/lesson.md").read_text()
)


@pytest.mark.parametrize(
    "doc_path",
    ["README.md", *(f"docs/{name}.md" for name in ("library", "figures", "your-own", "exercises"))],
)
def test_doc_examples_executed_in_order_succeed(doc_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labelled/espresso").mkdir(parents=True)
    for name in ("photo.jpg", "labelled/espresso/1.jpg"):
        shutil.copy(SAMPLE_DIRECTORY / "coffee.webp", name)
    for split_name, name in product(["train", "test"], ["coffee", "cat"]):
        (class_directory := tmp_path / "photos" / split_name / name).mkdir(parents=True)
        shutil.copy(SAMPLE_DIRECTORY / f"{name}.webp", class_directory)
    examples = re.findall(r"```python\n(.*?)```", (ROOT_DIRECTORY / doc_path).read_text(), re.S)
    namespace = {}
    for example in examples:
        if "torch" not in example or importlib.util.find_spec("torch"):
            exec(example, namespace)
    assert "vitcore" in namespace


def test_doc_links_relative_targets_exist():
    target_paths = [
        doc_path.parent / target
        for doc_path in [ROOT_DIRECTORY / "README.md", *(ROOT_DIRECTORY / "docs").glob("*.md")]
        for target in re.findall(r"\]\((?!http)([^)#]+)", doc_path.read_text())
    ]
    assert target_paths and not [target for target in target_paths if not target.exists()]


@pytest.mark.parametrize("url_path", LESSON_URL_PATHS)
def test_lesson_link_opened_keeps_query_params(url_path):
    url = urlsplit(url_path)
    query = dict(parse_qsl(url.query))
    app = run_page(url.path.strip("/") or "start", **{"model": DEFAULT_MODEL} | query)
    assert_rendered(app)
    # The app removes invalid query parameters from the URL.
    actual_query = app.session_state.state.settings_store.query_params
    assert {"model": DEFAULT_MODEL} | actual_query == {"model": DEFAULT_MODEL} | query
