import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from benchmarks.exercise_mutants import load_definitions
from exercises.build import SOLUTION_DIRECTORY, build_notebook
from tests.helpers import ROOT_DIRECTORY
from vitcore import check_exercise
from vitcore.exercises.steps import EXERCISES, NOTEBOOK_DIRECTORY

SOURCE = (SOLUTION_DIRECTORY / "vit_numpy.py").read_text("utf-8")


@pytest.mark.parametrize("stem", ["vit_numpy", "vit_pytorch"])
def test_blank_notebook_matches_source_without_solutions(stem):
    notebook_json = (NOTEBOOK_DIRECTORY / f"{stem}.ipynb").read_text("utf-8")
    source = (SOLUTION_DIRECTORY / f"{stem}.py").read_text("utf-8")
    assert notebook_json == build_notebook(source, False), "Run python -m exercises.build."
    assert notebook_json.count("    raise NotImplementedError") == source.count("BEGIN SOLUTION")
    nbformat.validate(nbformat.reads(notebook_json, 4))


def test_blank_notebook_every_check_fails():
    cells = nbformat.read(NOTEBOOK_DIRECTORY / "vit_numpy.ipynb", 4).cells
    namespace = load_definitions("\n".join(c.source for c in cells if c.cell_type == "code"))
    assert {check_exercise(name, namespace[name]).faults for name in EXERCISES} == {
        ("not written",)
    }


def test_solved_notebook_passes_every_check_and_names_sample():
    notebook = nbformat.reads(build_notebook(SOURCE, True), 4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT_DIRECTORY}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    *checks, named, shuffled = (output.data["text/plain"] for output in outputs if "data" in output)
    assert len(checks) == len(EXERCISES) and all("Passed" in check for check in checks)
    assert "espresso" in named.splitlines()[1]
    on, on_shuffled, off, off_shuffled = (text.splitlines()[1:] for text in shuffled.split("\n\n"))
    assert on != on_shuffled and off == off_shuffled


def test_copy_command_existing_notebook_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT_DIRECTORY))
    (tmp_path / "vit_numpy.ipynb").write_text("answers")
    subprocess.run([sys.executable, "-m", "vitcore.exercises"], cwd=tmp_path, check=True)
    assert (tmp_path / "vit_numpy.ipynb").read_text() == "answers"
    assert "NotImplementedError" in (tmp_path / "vit_pytorch.ipynb").read_text("utf-8")
