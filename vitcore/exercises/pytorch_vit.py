"""The check of the PyTorch notebook. Importing this module does not import torch."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Finding
from vitcore.errors import InputError
from vitcore.exercises.cases import Case, make_case
from vitcore.exercises.execution import Outcome
from vitcore.exercises.explanation import explain_error, find_known_mistake
from vitcore.exercises.parameters import Parameters
from vitcore.model.patches import patchify
from vitcore.validation import describe_value, is_torch_module
lazy from vitcore.pytorch import module_utils

PYTORCH_EXERCISE = "pytorch_vit"
# (keyword arguments of ViT, batch size)
CONFIGURATIONS = [
    ({"class_count": 4, "width": 48, "depth": 3, "head_count": 3}, 2),
    ({"class_count": 7, "width": 40, "depth": 2, "head_count": 5}, 1),
]
_IMAGE_SIZE, _PATCH_SIZE, _EPSILON = 32, 8, 1e-5  # as the notebook declares them
_TOKEN_COUNT = (_IMAGE_SIZE // _PATCH_SIZE) ** 2 + 1


@dataclass(frozen=True)
class _Step:
    title: str
    submodule_name: str
    inputs: Array
    cases: list[Case]  # one for each batch index


def diagnose_class(vit_class: Any) -> tuple[str, Finding] | None:
    """Return (overview, finding) for the first failing step of `vit_class`, or None."""
    if is_torch_module(vit_class) or not callable(vit_class):
        raise InputError(
            f"function is {describe_value(vit_class)}; expected the class ViT, not an instance."
        )
    with module_utils.isolate_rng():
        for options, batch_size in CONFIGURATIONS:
            call_text = f"ViT({', '.join(f'{name}={value}' for name, value in options.items())})"
            params, state = _generate_weights(
                options["class_count"], options["width"], options["depth"]
            )
            try:
                module = vit_class(**options).eval()
                parameter = next(module.parameters())
                module.load_state_dict({name: parameter.new_tensor(state[name]) for name in state})
            except Exception as error:  # a learner's constructor can raise any exception
                error_text = " ".join("".join(traceback.format_exception_only(error)).split())
                cause = f"Keep each __init__ as the notebook declares it. {error_text}"
                overview = f"{call_text} could not be built with the check's weights."
                return overview, Finding("wrong layers", cause)
            for step in _iter_steps(params, options["head_count"], batch_size):
                if finding := _check_step(module.get_submodule(step.submodule_name), step):
                    overview = f"{step.title}, fails in {call_text} on input {step.inputs.shape}."
                    return overview, finding
    return None


def _generate_weights(class_count: int, width: int, depth: int) -> tuple[Parameters, Parameters]:
    """Return random weights, as the `params` of the exercise "vit" and as a state dict."""
    rng = np.random.default_rng(0)
    state: Parameters = {}

    def add_parameter(name: str, *shape: int, std: float = 0.5, mean: float = 0) -> Array:
        state[name] = rng.normal(mean, std, shape).astype(np.float32)
        return state[name]

    def add_linear(name: str, suffix: str, output_width: int, *input_shape: int) -> Parameters:
        std = np.prod(input_shape) ** -0.5
        weight = add_parameter(f"{name}.weight", output_width, *input_shape, std=std)
        bias = add_parameter(f"{name}.bias", output_width)
        return {f"w{suffix}": weight.reshape(output_width, -1).T, f"b{suffix}": bias}

    def add_norm(name: str, prefix: str) -> Parameters:
        gain = add_parameter(f"{name}.weight", width, std=0.3, mean=1)
        return {f"{prefix}_gain": gain, f"{prefix}_bias": add_parameter(f"{name}.bias", width)}

    params = {
        **add_linear("embedding.projection", "_patch", width, 1, _PATCH_SIZE, _PATCH_SIZE),
        "cls": add_parameter("embedding.cls", 1, 1, width)[0],
        "positions": add_parameter("embedding.positions", 1, _TOKEN_COUNT, width)[0],
        "blocks": [
            add_norm(f"blocks.{index}.norm1", "norm1")
            | add_linear(f"blocks.{index}.attention.qkv", "_qkv", 3 * width, width)
            | add_linear(f"blocks.{index}.attention.out", "_out", width, width)
            | add_norm(f"blocks.{index}.norm2", "norm2")
            | add_linear(f"blocks.{index}.mlp.0", "1", 2 * width, width)
            | add_linear(f"blocks.{index}.mlp.2", "2", width, 2 * width)
            for index in range(depth)
        ],
        **add_norm("norm", "final"),
        **add_linear("head", "_head", class_count, width),
    }
    return params, state


def _iter_steps(params: Parameters, head_count: int, batch_size: int) -> Iterator[_Step]:
    """Yield the notebook's steps, each after those that it calls."""
    rng, block = np.random.default_rng(1), params["blocks"][0]
    images = rng.normal(size=(batch_size, _IMAGE_SIZE, _IMAGE_SIZE, 1))
    tokens = rng.normal(size=(batch_size, _TOKEN_COUNT, len(block["b_out"])))
    channels_first_images = images.transpose(0, 3, 1, 2)

    def make_cases(name: str, batch: Array, *arguments: Any) -> list[Case]:
        return [make_case(name, "random values", sample, *arguments) for sample in batch]

    embedding = (params[name] for name in ("w_patch", "b_patch", "cls", "positions"))
    cases = make_cases("embed", patchify(images, _PATCH_SIZE), *embedding)
    yield _Step("Step 1, Embedding", "embedding", channels_first_images, cases)
    attention = (block[name] for name in ("w_qkv", "b_qkv", "w_out", "b_out"))
    cases = make_cases("multi_head_attention", tokens, *attention, head_count)
    yield _Step("Step 2, Attention", "blocks.0.attention", tokens, cases)
    cases = make_cases("block", tokens, block, head_count, _EPSILON)
    yield _Step("Step 3, Block", "blocks.0", tokens, cases)
    cases = make_cases("vit", images, params, _PATCH_SIZE, head_count, _EPSILON)
    yield _Step("Step 4, ViT", "", channels_first_images, cases)


def _check_step(module: Any, step: _Step) -> Finding | None:
    inputs = next(module.parameters()).new_tensor(step.inputs.copy())
    expected_shape = (len(step.cases), *step.cases[0].expected.shape)
    try:
        output = module(inputs.clone())
        if not isinstance(output, type(inputs)):
            cause = f"It returned {describe_value(output)}; expected a tensor {expected_shape}."
            return Finding("no result" if output is None else "wrong type", cause)
        actual = module_utils.to_numpy(output)
        if actual.shape != expected_shape:
            return Finding("wrong shape", f"It returned {actual.shape}; expected {expected_shape}.")
        for index, case in enumerate(step.cases):
            if Outcome(actual[index]).passes(case):
                continue
            if Outcome(module_utils.to_numpy(module(inputs[[index]]))[0]).passes(case):
                cause = "It is right for a batch of one image, but the images of a batch mix."
                return Finding("batch mixed", cause)
            cause = "The values differ from the equation's, and no common mistake reproduces them."
            return find_known_mistake(case, actual[index]) or Finding("wrong values", cause)
        return _check_gradients(module, output)
    except Exception as error:  # a learner's code can raise any exception
        return explain_error(type(module).forward, step.cases[0], error)


def _check_gradients(module: Any, output: Any) -> Finding | None:
    module.zero_grad()
    if output.requires_grad:
        try:
            output.square().sum().backward()
        except RuntimeError as error:
            cause = f"The values are right, but backward() raised: {str(error).partition(':')[0]}."
            return Finding("backward raises", cause)
    if names := [name for name, parameter in module.named_parameters() if parameter.grad is None]:
        cause = f"The values are right, but {names[0]} gets no gradient, so it cannot be trained."
        return Finding("no gradient", cause)
    return None
