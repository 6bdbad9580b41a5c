from contextlib import closing
from urllib.request import urlopen

import nbformat
import pytest
import torch

import vitcore
from exercises.build import SOLUTION_DIRECTORY, build_notebook
from vitcore.exercises import remove_fixes
from vitcore.exercises.submission import read_submission
from vitcore.exercises.submission_process import SubmissionProcess

SOURCE_PATH = SOLUTION_DIRECTORY / "vit_pytorch.py"
SOURCE = SOURCE_PATH.read_text("utf-8")


def check_notebook_model(namespace):
    return vitcore.check_model(namespace["ViT"](), image=32, patch=8, channels=1)


def load_definitions(source, is_solved=True, end_text="# ## Check it before"):
    notebook_json = build_notebook(source.partition(end_text)[0], is_solved)
    cells = nbformat.reads(notebook_json, 4).cells
    exec("\n".join(cell.source for cell in cells if cell.cell_type == "code"), namespace := {})
    return namespace


def check_edited_solution(old_text, new_text):
    assert SOURCE.count(old_text) == 1
    vit_class = load_definitions(SOURCE.replace(old_text, new_text))["ViT"]
    return vitcore.check_exercise("pytorch_vit", vit_class)


def test_check_exercise_blank_notebook_fails():
    vit_class = load_definitions(SOURCE, is_solved=False, end_text="# ## Train it")["ViT"]
    assert vitcore.check_exercise("pytorch_vit", vit_class).faults == ("not written",)


@pytest.mark.parametrize(
    ("old_text", "new_text", "step_number", "fault"),
    [
        ("flatten(2).transpose(1, 2)", "flatten(2)", 1, "raises"),
        ("dim=1) + self.positions", "dim=1) + self.positions.data", 1, "no gradient"),
        ("(images).flatten(2)", "(images.flip(0)).flatten(2)", 1, "batch mixed"),
        ("3, self.head_count, -1", "3, 1, -1", 2, "one head"),
        ("3, self.head_count, -1", "3, 3, -1", 2, "raises"),
        ("q.shape[-1] ** 0.5", "4", 2, "wrong values"),
        ("(weights @ v).transpose(1, 2)", "(weights @ v)", 2, "heads merged"),
        (
            "z = z + self.attention(self.norm1(z))\n        return z +",
            "return z + self.attention(self.norm1(z)) +",
            3,
            "parallel sublayers",
        ),
        ("z = z + self.attention", "z += self.attention", 3, "backward raises"),
        ("self.norm2(z)", "self.norm1(z)", 3, "wrong values"),
        ("self.norm(z)[:, 0]", "self.norm(z).mean(1)", 4, "mean pooling"),
        ("self.norm(z)[:, 0]", "self.norm(z)[:, :1].squeeze()", 4, "wrong shape"),
        ("return self.head", "self.head", 4, "no result"),
    ],
)
def test_check_exercise_planted_bug_names_step_and_cause(old_text, new_text, step_number, fault):
    diagnosis = check_edited_solution(old_text, new_text)
    assert diagnosis.faults == (fault,)
    assert diagnosis.overview.startswith(f"Step {step_number},")
    assert not diagnosis.findings[0].fix


def test_check_exercise_fused_attention_passes():
    fused_call = "nn.functional.scaled_dot_product_attention(q, k, v)"
    assert check_edited_solution("(weights @ v)", fused_call)


def test_check_exercise_changed_constructor_reports_wrong_layers():
    diagnosis = check_edited_solution("3 * width)", "3 * width, bias=False)")
    assert diagnosis.faults == ("wrong layers",) and "qkv.bias" in diagnosis.summary


def test_check_exercise_instance_raises_input_error():
    with pytest.raises(vitcore.InputError, match="not an instance"):
        vitcore.check_exercise("pytorch_vit", load_definitions(SOURCE)["ViT"]())


def test_remove_fixes_failed_diagnosis_keeps_only_cause():
    diagnosis = vitcore.Diagnosis.from_fault("no residual", "The cause.", "x = x + f(x)")
    assert remove_fixes(diagnosis).summary == "The cause."


def test_solution_passes_check_trains_and_opens_app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = SOURCE.replace("step_count = 2500", "step_count = 150").replace("30_000", "2000")
    exec(source.replace('"shapes")\n', '"shapes", browser=False, wait=False)\n'), namespace := {})
    try:
        with urlopen(namespace["server"].url) as response:
            assert response.status == 200
    finally:
        namespace["server"].stop()
    assert check_notebook_model(namespace)
    assert vitcore.check_exercise("pytorch_vit", namespace["ViT"])
    assert namespace["accuracy"] > 0.35  # guessing gets 0.25
    model = namespace["model"]
    with torch.no_grad():
        expected_logits = namespace["module"](namespace["test_images"][:1])[0]
    pixels = model.prepare("shapes/square/0.png")
    assert abs(model.answer(pixels).logits - expected_logits.numpy()).max() < 1e-3


def test_marking_one_head_submission_fails(tmp_path):
    path = tmp_path / "answers.py"
    path.write_text(SOURCE.replace("3, self.head_count,", "3, 1,").replace("30_000", "9"), "utf-8")
    submission = read_submission(path)
    assert submission.step_names == ("pytorch_vit",)
    with closing(SubmissionProcess(submission, timeout_seconds=120)) as process:
        assert "Found: one head." in process.check_step("pytorch_vit")
