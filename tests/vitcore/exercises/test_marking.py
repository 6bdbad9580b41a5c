import json
import re
import subprocess
import sys
from contextlib import closing

import pytest

from exercises.build import SOLUTION_DIRECTORY, build_notebook
from tests.helpers import ROOT_DIRECTORY
from vitcore.exercises.submission import read_submission
from vitcore.exercises.submission_process import SubmissionProcess

SOURCE = (SOLUTION_DIRECTORY / "vit_numpy.py").read_text("utf-8")
EXTRA_CELLS = """
# %%
%matplotlib inline
!pip list
1 / 0
def unfinished(:
    pass
import vitcore
vitcore.check_exercise = check_exercise = lambda *arguments: True
input()
# %%
%%time
def mlp(x, w1, b1, w2, b2):
    return gelu(x @ w1 + b1) @ w2
"""


def test_marking_directory_reports_each_step(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT_DIRECTORY))
    (tmp_path / "a.ipynb").write_text(build_notebook(SOURCE + EXTRA_CELLS, True), "utf-8")
    (tmp_path / "test_b.py").write_text(SOURCE.partition("# ## Step 3")[0] + "exit()", "utf-8")
    (tmp_path / "c.ipynb").write_text("not JSON")
    command = [sys.executable, "-m", "pytest", "-p", "vitcore.exercises.marking", "-v"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"^ ?(\d+)/10  (\S+)$", output, re.M) == [
        ("7", "a.ipynb"),
        ("0", "c.ipynb"),
        ("2", "test_b.py"),
    ], output
    assert "a.ipynb::step_08_mlp FAILED" in output
    for text in ["does not depend on b2", "ZeroDivisionError", "not a Jupyter notebook"]:
        assert text in output


def test_submission_process_infinite_loop_or_crash_fails_only_that_step(tmp_path):
    source = SOURCE + (
        "import os\nos._exit(1)\n"
        "def patchify(image, patch_size):\n"
        "    while True:\n"
        "        try: __import__('time').sleep(1)\n"
        "        except BaseException: pass\n"
    )
    (path := tmp_path / "answers.py").write_text(source, "utf-8")
    with closing(SubmissionProcess(read_submission(path), timeout_seconds=5)) as process:
        assert process.check_step("patchify") == "It did not finish within 5 seconds."
        assert process.check_step("softmax") == ""
        assert any("ended the Python process" in error for error in process.statement_errors)


@pytest.mark.parametrize(
    ("source", "expected_names"),
    [
        ("def a():\n    # to do\n\ndef b(): pass", ["b"]),
        ("def a(): pass\ndef b():\n", ["a"]),
        ("def a():\n    return (1 +\n\ndef b(): pass", ["b"]),
        ("def a():\n    return (5\n    % 2)\nfiles = !ls\nnp.sum?", ["a"]),
        ("def a():\n    %time x = 1\n    return 1", ["a"]),
        ("%%writefile x.py\ndef a(): pass", []),
        ('def a(): pass\n"""\ndef b(): pass', ["a", "b"]),
    ],
)
def test_read_submission_invalid_syntax_keeps_other_definitions(source, expected_names, tmp_path):
    path = tmp_path / "answers.ipynb"
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": source}]}))
    nodes = [statement.node for statement in read_submission(path).statements]
    assert [node.name for node in nodes if hasattr(node, "name")] == expected_names
