"""Step-by-step comparison of a torch module with the reference model whose weights it holds."""

from dataclasses import replace
from typing import Any

import numpy as np

from vitcore.analysis.trace import group_weights_by_step
from vitcore.checks.diagnosis import Diagnosis
from vitcore.checks.logits import make_probe_pixels
from vitcore.checks.model_bugs import (
    get_model_bugs,
)
from vitcore.checks.model_edits import replace_epsilon
from vitcore.checks.norms import list_epsilons, map_norms
from vitcore.images.preprocess import Size
from vitcore.model import Model
from vitcore.model.steps import split_step_name
from vitcore.model.weights import Affine, iter_arrays
from vitcore.pytorch import module_utils
from vitcore.pytorch.checking import parameters
from vitcore.pytorch.checking.divergence import (
    ActivationIndex,
    Divergence,
    compute_output_error,
    estimate_tolerances,
    find_divergence,
)
from vitcore.pytorch.checking.findings import FindingCollector
from vitcore.pytorch.checking.forward_pass import (
    check_batch_independence,
    check_randomness,
    record_forward,
)
from vitcore.pytorch.graph_patterns import find_attentions
from vitcore.pytorch.recording import RecordedCall, Recording

_MAX_BUG_COUNT = 4


def compare_with_reference(
    original_module: Any, model: Model, image_size: Size | None
) -> Diagnosis:
    module, collector = module_utils.copy_module(original_module), FindingCollector()
    unregistered_tensors = parameters.find_unregistered_tensors(module)
    module.requires_grad_()  # disables fused fast paths; see `Recording`
    image_size = (
        image_size or module_utils.get_image_size(module) or model.preprocess_config.input_size
    )
    model = replace(
        model,
        preprocess_config=model.preprocess_config.with_input_size(*image_size).trim_to_patches(
            model.patch_size
        ),
    )
    pixels = make_probe_pixels(model)
    recording = record_forward(module, module_utils.to_input_tensor(module, pixels[None]))
    activation_index, known_bugs = ActivationIndex(recording), get_model_bugs(model)
    check_randomness(recording, collector)

    reference_output = model.answer(pixels).outputs
    max_abs_error = (
        compute_output_error(reference_output, activation_index) * np.abs(reference_output).max()
    )
    output_note = (
        f"The outputs differ by {max_abs_error:.2g}"
        if np.isfinite(max_abs_error)
        else "The outputs differ in shape"
    )
    tolerances = estimate_tolerances(model, pixels, [])
    first_divergence = find_divergence(model, pixels, activation_index, [], tolerances)
    original_model, model = model, _match_epsilons(model, recording, collector)
    model = _match_head_count(model, recording, collector)
    bug_names: list[str] = []
    pending_findings, pending_divergence = FindingCollector(), None
    divergence = (
        find_divergence(model, pixels, activation_index, bug_names, tolerances)
        if collector.locations_by_finding
        else first_divergence
    )
    while divergence.step_name and len(bug_names) < _MAX_BUG_COUNT:
        divergences_by_bug = {
            bug_name: find_divergence(
                model, pixels, activation_index, [*bug_names, bug_name], tolerances
            )
            for bug_name, bug in known_bugs.items()
            if not (
                bug.is_random
                or collector.has_fault(bug.fault)
                or pending_findings.has_fault(bug.fault)
            )
            or (bug.fault == "residual" and bug_name not in bug_names)
        }
        best_bug_name = max(
            divergences_by_bug,
            key=lambda bug_name: (
                divergences_by_bug[bug_name].matched_step_counts,
                -divergences_by_bug[bug_name].relative_error,
            ),
        )
        if divergences_by_bug[best_bug_name].matched_step_counts <= divergence.matched_step_counts:
            break
        pending_divergence = pending_divergence or divergence
        pending_findings.add_fault(
            known_bugs[best_bug_name].fault,
            f"step {divergence.step_name}{_format_last_match(divergence)}",
            known_bugs[best_bug_name].cause,
            known_bugs[best_bug_name].correct_code,
        )
        bug_names.append(best_bug_name)
        # Some bugs amplify rounding errors.
        tolerances = estimate_tolerances(model, pixels, bug_names)
        divergence = find_divergence(model, pixels, activation_index, bug_names, tolerances)
        # Sorted values can match by chance, so a bug is confirmed only once an anchor matches.
        if divergence.matched_step_counts[0] > pending_divergence.matched_step_counts[0]:
            collector.locations_by_finding |= pending_findings.locations_by_finding
            pending_findings, pending_divergence = FindingCollector(), None
    divergence = pending_divergence or divergence

    if divergence.step_name:
        _report_unexplained_divergence(module, model, divergence, collector)
    if not collector.locations_by_finding:  # one image's activations cannot show these faults
        check_batch_independence(module, recording, collector)
        parameters.check_tensor_registration(unregistered_tensors, recording, collector)
        parameters.check_layer_registration(module, recording, collector)
        parameters.check_gradients(module, recording, collector)
    collector.success_message = (
        f"Every step matches {model.name}. {output_note}, which is float32's rounding."
    )
    diagnosis = collector.build_diagnosis()
    if not first_divergence.step_name:
        return diagnosis
    step_name = min(
        [first_divergence.step_name, *_find_epsilon_mismatches(original_model, recording)],
        key=model.step_names.index,
    )
    introduction = (
        f"The first step that differs is {step_name}. {output_note}, which is no rounding."
    )
    if not divergence.step_name:
        introduction += " With the following put into ours, it gives your numbers."
    return replace(diagnosis, overview=f"{introduction} {diagnosis.overview}".strip())


def _find_norm_calls(recording: Recording) -> list[RecordedCall]:
    return [call for call in recording.calls if call.name == "native_layer_norm"]


def _find_epsilon_mismatches(model: Model, recording: Recording) -> list[str]:
    epsilons, norm_calls = list_epsilons(model.weights), _find_norm_calls(recording)
    return [
        step_name
        for (step_name, expected_epsilon), call in zip(epsilons, norm_calls)
        if len(epsilons) == len(norm_calls)
        and not np.isclose(call.arguments[-1], expected_epsilon, atol=0)
    ]


def _match_epsilons(model: Model, recording: Recording, collector: FindingCollector) -> Model:
    """Report mismatched LayerNorm epsilons, and return `model` with the module's epsilons.

    They are read from the recorded arguments, because their effect can be below the tolerance.
    """
    weights, norm_calls = model.weights, _find_norm_calls(recording)
    expected_epsilons = [epsilon for _, epsilon in list_epsilons(weights)]
    actual_epsilons = [call.arguments[-1] for call in norm_calls]
    is_paired = len(actual_epsilons) == len(expected_epsilons)
    for call_index, (call, epsilon) in enumerate(zip(norm_calls, actual_epsilons)):
        candidates = [expected_epsilons[call_index]] if is_paired else expected_epsilons
        if not np.isclose(epsilon, candidates, atol=0).any():
            cause = (
                f"LayerNorm's epsilon is {epsilon:g}, and the weights were trained with "
                f"{candidates[0]:g}."
            )
            fix = f"nn.LayerNorm(D, eps={candidates[0]:g})"
            collector.add_fault("epsilon", call.module_stack[-1], cause, fix)
    if not collector.has_fault("epsilon"):
        return model
    if is_paired:
        weights = map_norms(lambda _, norm: replace(norm, epsilon=actual_epsilons.pop(0)), weights)
    else:
        weights = replace_epsilon(actual_epsilons[-1], weights, actual_epsilons[0])
    return replace(model, weights=weights)


def _match_head_count(model: Model, recording: Recording, collector: FindingCollector) -> Model:
    """Report a mismatched head count, and return `model` with the module's head count.

    The count is inferred from the size of the attention weights.
    """
    attentions = find_attentions(recording)
    token_count = model.get_grid(make_probe_pixels(model)).token_count
    head_count = (
        sum(
            attention.softmax.output.numel()
            for attention in attentions
            if attention.layer_number == 1
        )
        / token_count**2
    )
    if (
        head_count < 1
        or head_count == model.head_count
        or not head_count.is_integer()
        or model.width % head_count
    ):
        return model
    cause = f"It has {head_count:.0f} heads, and the weights were trained with {model.head_count}."
    collector.add_fault("heads", attentions[0].module_path, cause, f"heads={model.head_count}")
    if model.weights.positions.is_rotary:  # its frequencies fit only the trained head width
        return model
    blocks = tuple(
        replace(block, attention=replace(block.attention, head_count=int(head_count)))
        for block in model.weights.blocks
    )
    return replace(model, weights=replace(model.weights, blocks=blocks))


def _format_last_match(divergence: Divergence) -> str:
    call = divergence.last_matching_call
    module_path = call.module_stack[-1] if call and call.module_stack else ""
    return f" (your last match is in {module_path})" if module_path else ""


def _report_unexplained_divergence(
    module: Any, model: Model, divergence: Divergence, collector: FindingCollector
) -> None:
    location = f"step {divergence.step_name}{_format_last_match(divergence)}"
    tensors = [*module.parameters(), *module.buffers()]
    layer_number = split_step_name(divergence.step_name)[0]
    weights_by_step = group_weights_by_step(model.weights)
    # Batch norm and DeiT's two heads are folded at load, so no parameter holds the same values.
    layers = (*model.weights.neck, *model.weights.head_layers)
    if len(model.weights.cls) > 1 or any(isinstance(layer, Affine) for layer in layers):
        del weights_by_step["readout"], weights_by_step["logits"]
    candidate_step_names = [
        step_name
        for step_name in weights_by_step
        if split_step_name(step_name)[0] == layer_number
        and model.step_names.count(step_name)
        and model.step_names.index(step_name) <= model.step_names.index(divergence.step_name)
    ]
    for step_name in candidate_step_names:
        for weight_array in (
            weight_array
            for weight_array in iter_arrays(weights_by_step[step_name])
            if weight_array.size
        ):
            sampled_weights = np.unique(
                weight_array.flat[:: max(1, weight_array.size // 6)]
            ).astype(np.float32)
            parameter_arrays = (
                module_utils.to_numpy(parameter)
                for parameter in tensors
                if parameter.numel() >= weight_array.size
            )
            if not any(
                all((parameter_array == weight).any() for weight in sampled_weights)
                for parameter_array in parameter_arrays
            ):
                cause = (
                    f"None of your parameters holds {model.name}'s tensor for {step_name}, of the "
                    f"shape {weight_array.shape}."
                )
                fix = "give the layer that weight or bias, and load it with strict=True."
                return collector.add_fault("weights", location, cause, fix)
    error_note = (
        f"by {divergence.relative_error:.1g} of its size"
        if np.isfinite(divergence.relative_error)
        else "in its shape"
    )
    collector.add_fault(
        "differs", location, f"It differs {error_note}, and no known bug gives your numbers."
    )
