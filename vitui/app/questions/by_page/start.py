"""The questions of the Start page."""

from dataclasses import replace

from vitcore.analysis.descriptions import describe_positions
from vitcore.analysis.overview import compute_overview
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.answer_change import classify_change, get_output_name, list_change_options
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz.figures.model_flow import format_percent
from vitviz.figures.previews import REFERENCE_NAME


def list_questions(context: PageContext) -> list[Question]:
    questions = []
    if position_name := describe_positions(context.model.weights):
        questions.append(_build_position_question(context, position_name))
    if context.model.depth > 1:
        questions.append(_build_halfway_question(context))
    return questions


def _build_position_question(context: PageContext, position_name: str) -> Question:
    model = context.model

    def compute_verdict() -> Verdict:
        reference, changed = context.run_jobs(
            compute_overview, [(model, context.pixels, is_on) for is_on in (True, False)]
        )
        verdict = classify_change(
            model,
            reference.answer,
            changed.answer,
            format_percent,
            if_small="The model no longer knows where any patch was, but this photo hardly needs "
            "that: what the patches show is enough.",
            if_large="Attention treats the tokens as a set. The model still sees what each patch "
            "shows, but no longer where it was, and it was never trained that way.",
        )
        if model.weights.head:
            return verdict
        measurement = f"{verdict.measurement} The figure shows it as “{REFERENCE_NAME}”."
        return replace(verdict, measurement=measurement)

    return Question(
        "no-positions",
        f"Switch the {position_name} off. What happens to the {get_output_name(model)}?",
        list_change_options(model),
        {settings.START_USE_POSITIONS: False},
        Target("start", "From photo to", is_result_last=True),
        compute_verdict,
        requires_training=True,
    )


def _build_halfway_question(context: PageContext) -> Question:
    model, layer_number = context.model, context.model.depth // 2

    def compute_verdict() -> Verdict:
        overview = context.run_job(compute_overview, model, context.pixels, True)
        return classify_change(
            model,
            overview.answer,
            overview.layer_answers[layer_number - 1],
            format_percent,
            change_template=f"ends at {{before}}, but after block {layer_number} it has {{after}}",
            if_small="Each block only adds to the residual stream, and for this photo the later "
            "ones add little that changes the result.",
            if_large="Each block adds to the residual stream, and training scores only what is "
            "there after the last one. So nothing makes the result ready earlier.",
        )

    return Question(
        "halfway",
        f"Read the {get_output_name(model)} after block {layer_number} of {model.depth}. How does "
        "it compare with the one after the last block?",
        list_change_options(model),
        {settings.START_USE_POSITIONS: None, settings.START_LAYER: layer_number},
        Target("start", "Block by block"),
        compute_verdict,
        requires_training=True,
    )
