import base64
import inspect
import io
import re

import numpy as np
import pytest
from PIL import Image

import vitcore
from benchmarks.exercise_mutants import SOLUTION_PATH, check_mutant, iter_mutants, load_definitions
from tests.vitcore.exercises import other_solutions
from vitcore import InputError, check_exercise
from vitcore.exercises import export_parameters
from vitcore.exercises.cases import get_cases
from vitcore.exercises.execution import Outcome
from vitcore.exercises.mistakes import MISTAKES
from vitcore.exercises.steps import EXERCISES

SOURCE = SOLUTION_PATH.read_text("utf-8")


def check_edited_solution(name, old_text, new_text):
    assert SOURCE.count(old_text) == 1
    return check_exercise(name, load_definitions(SOURCE.replace(old_text, new_text))[name])


@pytest.mark.parametrize("name", EXERCISES)
def test_check_exercise_other_correct_style_passes(name):
    assert check_exercise(name, getattr(other_solutions, name))


def test_check_exercise_unknown_name_lists_valid_names():
    with pytest.raises(InputError, match=r"'patchify'.*'attention'.*got 'atention'"):
        check_exercise("atention", np.exp)


@pytest.mark.parametrize(
    ("name", "old_text", "new_text", "fault", "detail"),
    [
        ("patchify", ".transpose(0, 2, 1, 3, 4)", "", "missing transpose", "strip"),
        (
            "patchify",
            "width // patch_size",
            "height // patch_size",
            "raises",
            "right on a square photo",
        ),
        ("patchify", "(0, 2, 1, 3, 4)", "(0, 2, 4, 1, 3)", "channels first", "red"),
        ("embed", "[cls, tokens]", "[tokens, cls]", "CLS last", "after"),
        ("embed", "w_patch + b_patch", "w_patch", "argument unused", "b_patch"),
        ("embed", "[cls, tokens]", "[2 * cls, tokens]", "wrong values", "token 0 (1 of 197)"),
        ("layer_norm", "variance + eps)", "variance) ", "not finite", "eps"),
        ("layer_norm", "+ eps)", "+ 1e-6)", "argument unused", "eps"),
        (
            "layer_norm",
            "    variance =",
            "    x += 1e-7\n    variance =",
            "argument modified",
            " x",
        ),
        ("softmax", "x - x.max(axis=-1, keepdims=True)", "x.astype(float)", "not finite", "1000"),
        ("softmax", "x.max(axis=-1, keepdims=True)", "x.max()", "not finite", "−1000"),
        (
            "softmax",
            "x - x.max(axis=-1, keepdims=True)",
            "x.clip(-80, 80)",
            "equal weights",
            "clip",
        ),
        ("layer_norm", "x.mean(axis=-1", "x.mean(axis=1", "raises", "last axis"),
        ("attention", "q.shape[-1] ** 0.5", "1", "scores not scaled", "sharp"),
        ("attention", "softmax(scores)", "softmax(softmax(scores))", "softmax twice", "twice"),
        ("attention", "softmax(scores) @ v", "scores", "wrong shape", "attention, line"),
        ("multi_head_attention", "range(head_count)", "range(6)", "raises", "more heads"),
        ("multi_head_attention", "v[:, columns]", "v[:, :64]", "wrong values", "heads 1–5"),
        ("multi_head_attention", "@ w_out", "@ w_out.T", "matrix transposed", "output projection"),
        ("multi_head_attention", "q, k, v = np", "v, k, q = np", "q, k and v swapped", "order"),
        ("gelu", "erf(x / 2**0.5)", "erf(x)", "erf not scaled", "Φ"),
        ("mlp", "gelu(x @ w1 + b1)", "np.maximum(x @ w1 + b1, 0)", "wrong activation", "ReLU"),
        ("block", "return z + mlp", "return x + mlp", "normalized residual", "copy"),
        ("block", "z = z + multi", "z += multi", "argument modified", "argument z"),
        ("vit", "z[0] @", "z.mean(0) @", "mean pooling", "CLS"),
    ],
)
def test_check_exercise_planted_bug_names_cause(name, old_text, new_text, fault, detail):
    diagnosis = check_edited_solution(name, old_text, new_text)
    assert diagnosis.faults == (fault,)
    assert detail in diagnosis.summary
    assert not diagnosis.findings[0].fix


@pytest.mark.parametrize("name", EXERCISES)
def test_known_mistakes_each_change_first_case(name):
    case = get_cases(name)[0]
    for mistake in MISTAKES[name]:
        result = case.exercise.compute_result(case.arguments, mistake.edits)
        is_hidden_by_square = mistake.fault == "height and width swapped"
        is_hidden_by_small_eps = mistake.fault == "eps misplaced"
        if not (is_hidden_by_square or is_hidden_by_small_eps):
            assert not Outcome(result).passes(case), mistake.cause


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda q, k, v: None, "no result"),
        (lambda q, k, v: (v, v), "wrong type"),
        (lambda q, k, v: v.astype(complex), "wrong type"),
        (lambda q, k: q, "wrong signature"),
        (lambda q, k, v: exit(), "raises"),
    ],
)
def test_check_exercise_invalid_function_fails(function, fault):
    assert check_exercise("attention", function).faults == (fault,)


def test_check_exercise_exception_quotes_line_and_shapes():
    def attend(q, k, v):
        scores = q @ k
        return scores @ v

    (finding,) = check_exercise("attention", attend).findings
    assert finding.location == f"attend, line {attend.__code__.co_firstlineno + 1}"
    assert "`scores = q @ k`, where q is (197, 64)" in finding.cause


def test_check_exercise_wrong_earlier_function_names_only_that_step():
    namespace = load_definitions(SOURCE.replace("q.shape[-1] ** 0.5", "1"))
    original_namespace = dict(namespace)
    (finding,) = check_exercise("block", namespace["block"]).findings
    assert "attention, from step 5, which fails its own check (scores not scaled)" in finding.cause
    assert namespace == original_namespace


def test_check_exercise_batched_call_to_2d_function_blames_call():
    namespace = load_definitions(SOURCE)
    exec(inspect.getsource(other_solutions.multi_head_attention), namespace)
    diagnosis = check_exercise("multi_head_attention", namespace["multi_head_attention"])
    assert diagnosis.faults == ("unsupported call",)
    assert "q (6, 197, 64)" in diagnosis.summary


def test_check_exercise_own_and_earlier_bug_names_both():
    source = SOURCE.replace("erf(x / 2**0.5)", "erf(x)").replace("w2 + b2", "w2")
    diagnosis = check_exercise("mlp", load_definitions(source)["mlp"])
    assert diagnosis.faults == ("earlier step", "argument unused")


def test_diagnosis_html_embeds_differing_figures():
    diagnosis = check_edited_solution("patchify", ".transpose(0, 2, 1, 3, 4)", "")
    actual, expected = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded_image))))
        for encoded_image in re.findall(r'base64,([^"]+)', diagnosis._repr_html_())
    )
    assert actual.shape == expected.shape and (actual != expected).mean() > 0.5


def test_check_exercise_saturated_input_is_not_reported_unused():
    def compute_softmax(x):
        return other_solutions.softmax(np.where(x > 80, np.arange(x.shape[-1]), x))

    assert check_exercise("softmax", compute_softmax).faults == ("wrong values",)


def test_diagnosis_difference_map_shows_only_wrong_heads():
    diagnosis = check_edited_solution("multi_head_attention", "v[:, columns]", "v[:, :64]")
    is_red = np.asarray(diagnosis.figures[-1].image)[..., 1] < 240
    head_width = is_red.shape[1] // 6
    assert not is_red[:, : head_width - 4].any() and is_red[:, head_width:].all()


def test_diagnosis_all_values_wrong_has_no_figures():
    assert not check_edited_solution("attention", "q.shape[-1] ** 0.5", "1").figures


@pytest.mark.parametrize("name", ["softmax", "attention", "gelu"])
def test_check_exercise_mechanical_mutants_all_fail(name):
    namespace = load_definitions(SOURCE)
    mutants = list(iter_mutants(SOURCE, name))
    assert len(mutants) > 10
    assert not [mutant for mutant in mutants if check_mutant(namespace, name, mutant)]


def test_export_parameters_other_architecture_raises_input_error(mini_model):
    for model in (mini_model, vitcore.load("toy")):
        with pytest.raises(InputError, match="paper's architecture"):
            export_parameters(model)
