"""The questions of the Check my code page."""

from dataclasses import replace

from vitcore.checks import examples, model_bugs
from vitcore.checks.patch_faults import trace_patches
from vitcore.checks.probe import PatchifyProbe
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.answer_change import classify_change, get_output_name, list_change_options
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitui.app.uploads import array_uploads
from vitui.app.uploads.file_uploads import get_upload_store
from vitviz.figures.attention import get_default_layer_number

_ACTIVATION_BUGS = ("tanh GELU", "exact GELU")
_PATCHIFY_EXAMPLE = "height and width swapped"
_SQUARE_PROBE = PatchifyProbe(16, "HWC", (224, 224), 3)


def list_questions(context: PageContext) -> list[Question]:
    context = replace(context, resolution=None, is_uncropped=False)
    bug_names = [
        bug_name
        for bug_name in _ACTIVATION_BUGS
        if model_bugs.MODEL_BUGS[bug_name].is_applicable(context.model.weights)
    ]
    questions = [_build_activation_question(context, bug_name) for bug_name in bug_names[:1]]
    # The tab displays an uploaded file, or its error, in place of the example.
    if not (get_upload_store().get_files("patches") or array_uploads.has_upload_error("patches")):
        questions.append(_build_square_probe_question(context))
    return questions


def _build_activation_question(context: PageContext, bug_name: str) -> Question:
    model = context.model

    def compute_verdict() -> Verdict:
        layer_number = get_default_layer_number(model.depth)
        (reference, _), (changed, _) = context.run_jobs(
            model_bugs.compute_attention_with_bug,
            [(model, context.pixels, name, layer_number) for name in ("", bug_name)],
        )
        return classify_change(
            model,
            reference,
            changed,
            if_small="The two functions are so close that a look at the result cannot find this "
            "bug. Compare the numbers with a reference instead.",
            if_large="The two functions differ a little in every MLP, and for this model and "
            "photo that adds up to enough to show.",
        )

    return Question(
        "activation",
        f"Code uses the {bug_name}, which this model does not. What happens to the "
        f"{get_output_name(model)}?",
        list_change_options(model),
        {settings.CHECK_TAB: "My model", settings.MODEL_BUG: bug_name},
        Target("planted", "With the bug: its answer"),
        compute_verdict,
    )


def _build_square_probe_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        output = context.run_job(examples.run_patchify_example, _SQUARE_PROBE, _PATCHIFY_EXAMPLE)
        diagnosis, _ = context.run_job(trace_patches, output, _SQUARE_PROBE)
        return Verdict(
            int(not diagnosis.faults),
            f"On a probe of shape {_SQUARE_PROBE.shape}, the check reports "
            f"{', '.join(diagnosis.faults) or 'no fault, and is inconclusive'}.",
            "When the height equals the width, swapping them changes nothing. That is why the "
            "default probe is not square.",
        )

    return Question(
        "square-probe",
        "A patchify swaps height and width. Does a test on a square picture find the bug?",
        ("Yes", "No"),
        {
            settings.CHECK_TAB: "My patchify",
            settings.PATCHIFY_EXAMPLE: _PATCHIFY_EXAMPLE,
            settings.PROBE_LAYOUT: _SQUARE_PROBE.layout,
            settings.PROBE_PATCH_SIZE: _SQUARE_PROBE.patch_size,
            settings.PROBE_IMAGE_HEIGHT: _SQUARE_PROBE.image_size[0],
            settings.PROBE_CHANNEL_COUNT: _SQUARE_PROBE.shape[-1],
            settings.USE_SQUARE_PROBE: True,
        },
        Target("probe"),
        compute_verdict,
    )
