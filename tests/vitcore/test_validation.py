"""Argument validation of the public functions: batches, invalid types and unknown names."""

import inspect

import numpy as np
import pytest

import vitcore
from tests.helpers import (
    CHECKPOINT_DIRECTORY,
    SAMPLE_DIRECTORY,
    encode_image,
    make_noise,
    make_textured_image,
)
from vitcore import InputError

MODEL = vitcore.load(CHECKPOINT_DIRECTORY / "timm_layerscale_registers")
PIXELS = make_noise(24, 32)
BATCH = np.stack([PIXELS, -PIXELS, PIXELS[::-1]])
RUN, STREAM = MODEL.run(PIXELS), vitcore.residual_stream(MODEL, PIXELS)
ATTENTION_SUMMARY = vitcore.survey_attention(MODEL, PIXELS)
IMAGE = make_textured_image(40, 50)
PATH_OR_TORCH_FUNCTIONS = (
    vitcore.score_recipes,
    vitcore.read_dataset,
    vitcore.audit_dataset,
    vitcore.evaluate,
    vitcore.fit_head,
    vitcore.save,
    vitcore.save_head,
    vitcore.check_model,
)
VALID_ARGUMENTS = {
    vitcore.check_exercise: ("patchify", vitcore.patchify),
    vitcore.compare_inputs: (PIXELS, PIXELS),
    vitcore.Design: (16, 2, 2, 8, (32, 32), 10),
    vitcore.Grid: (2, 3, 8),
    vitcore.answer_forming: (MODEL, STREAM),
    vitcore.attention_distance: (RUN.attention, RUN.grid),
    vitcore.check_input: (MODEL.prepare(IMAGE), IMAGE, MODEL),
    vitcore.check_patchify: (lambda array: vitcore.patchify(array, 16), 16, "HWC"),
    vitcore.cost: ("B", 16, 224, 1, "training", "bf16", "fused", 10),
    vitcore.deletion_score: (MODEL, PIXELS, 0, np.ones((3, 4))),
    vitcore.embedding_filters: (MODEL, 3),
    vitcore.explain: (MODEL, PIXELS, 0),
    vitcore.gradient_sizes: ("pre-norm, residuals", 2, 0),
    vitcore.high_norm_tiles: (RUN.tokens, RUN.grid),
    vitcore.load: ("toy",),
    vitcore.patchify: (PIXELS, 8),
    vitcore.position_similarity: (MODEL, 2, 3),
    vitcore.principal_components: (RUN.tokens, 2),
    vitcore.read_image: (encode_image(IMAGE),),
    vitcore.residual_stream: (MODEL, PIXELS),
    vitcore.rollout: (RUN.attention,),
    vitcore.rows_moved: (MODEL, PIXELS, 0, True, 1),
    vitcore.shuffle: (PIXELS, 8, range(12)),
    vitcore.survey_attention: (MODEL, PIXELS),
    vitcore.token_colours: (STREAM.hidden_states,),
    vitcore.uniform_distance: (RUN.grid,),
    vitcore.unpatchify: (vitcore.patchify(PIXELS, 8), 8, PIXELS.shape),
    vitcore.without: (MODEL, STREAM, 1, ["mlp"]),
    MODEL.prepare: (IMAGE, 32, False),
    MODEL.run: (PIXELS, True, {}, "tokens"),
    RUN.__getitem__: ("tokens",),
    RUN.stack: ("*.mlp.sum",),
    RUN.answer.top: (2,),
    RUN.answer.support_for: (RUN.answer,),
    RUN.grid.to_map: (RUN.attention,),
    RUN.grid.get_token_name: (0,),
    ATTENTION_SUMMARY.compute_matrix: (1, 1),
    ATTENTION_SUMMARY.compute_row: (0,),
    ATTENTION_SUMMARY.compute_breakdown: (1, 1, 0, 0),
}


def test_valid_arguments_table_covers_all_public_functions():
    functions = {
        function
        for function in map(vars(vitcore).get, vitcore.__all__)
        if inspect.isfunction(function)
    }
    assert functions - set(VALID_ARGUMENTS) == {vitcore.toy_image, *PATH_OR_TORCH_FUNCTIONS}


@pytest.mark.parametrize("function", VALID_ARGUMENTS, ids=lambda function: function.__qualname__)
def test_public_function_invalid_argument_raises_input_error(function):
    arguments = VALID_ARGUMENTS[function]
    function(*arguments)
    for argument_index, valid_value in enumerate(arguments):
        invalid_values = ["mistyped", object(), 1.5, [["a"], 1], np.zeros(7)]
        if not isinstance(valid_value, bool):
            invalid_values.append(-1)
        for invalid_value in invalid_values:
            with pytest.raises(InputError):
                function(
                    *arguments[:argument_index], invalid_value, *arguments[argument_index + 1 :]
                )
                pytest.fail(
                    f"Argument {argument_index} accepted {invalid_value!r}; expected InputError."
                )


@pytest.mark.parametrize(
    "function",
    [
        function
        for function, arguments in VALID_ARGUMENTS.items()
        if arguments[0] is MODEL and arguments[1] is PIXELS
    ],
    ids=lambda function: function.__name__,
)
def test_single_image_function_batch_input_raises_input_error(function):
    with pytest.raises(InputError, match="batch"):
        function(MODEL, BATCH, *VALID_ARGUMENTS[function][2:])


@pytest.mark.parametrize("checkpoint_name", ["timm_plain", "hf_dinov2"])
def test_run_batch_input_matches_per_image_results(checkpoint_name):
    model = vitcore.load(CHECKPOINT_DIRECTORY / checkpoint_name)
    batch_run, single_runs = model.run(BATCH), [model.run(pixels) for pixels in BATCH]
    first_answer = single_runs[0].answer
    metrics = [
        lambda run: run.answer.support_for(first_answer),
        lambda run: first_answer.support_for(run.answer),
        lambda run: run.answer.support_for(run.answer),
        lambda run: vitcore.rollout(run.attention),
    ]
    if model.labels:
        metrics += [lambda run: run.answer.label, lambda run: run.answer.top(2)]
    for metric in metrics:
        np.testing.assert_allclose(metric(batch_run), list(map(metric, single_runs)), atol=1e-5)


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: vitcore.without(MODEL, STREAM, 0, ["mlp"]),
        lambda: vitcore.without(MODEL, STREAM, 3, ["mlp"]),
        lambda: vitcore.without(MODEL, STREAM, 1, ["MLP"]),
        lambda: vitcore.without(
            vitcore.load(CHECKPOINT_DIRECTORY / "timm_plain"), STREAM, 1, ["mlp"]
        ),
        lambda: ATTENTION_SUMMARY.compute_matrix(0, 1),
        lambda: vitcore.rollout(RUN.attention[0]),
        lambda: vitcore.deletion_score(MODEL, PIXELS, 0, np.ones((4, 3))),
        lambda: vitcore.high_norm_tiles(STREAM.hidden_states, RUN.grid),
        lambda: vitcore.score_recipes(SAMPLE_DIRECTORY / "mistyped", MODEL),
        lambda: vitcore.load("toy", mean=(0.5, 0.5)),
        lambda: MODEL.run(PIXELS, tap=lambda step_name, axes, activation: None),
        lambda: MODEL.run(PIXELS, tap={"logits": lambda array: array * np.nan}).answer.label,
        lambda: MODEL.prepare(IMAGE, size=30),
        lambda: RUN["*.mlp.sum"],
        lambda: RUN.stack("1.*"),
    ],
)
def test_public_function_out_of_range_argument_raises_input_error(invalid_call):
    with pytest.raises(InputError):
        invalid_call()


def test_public_function_equivalent_argument_forms_give_equal_results():
    assert np.array_equal(
        *(vitcore.without(MODEL, STREAM, 1, sublayers).logits for sublayers in ("mlp", ["mlp"]))
    )
    assert np.array_equal(*(vitcore.explain(MODEL, PIXELS, label) for label in (3, "Class 3")))
