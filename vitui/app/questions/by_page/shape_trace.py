"""The questions of the Shape trace page."""

from vitcore import Design
from vitcore.analysis.trace import compute_trace
from vitui.app.compute.page_context import PageContext
from vitui.app.features.design_controls import build_design_settings
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz import formatting

_SMALL_PATCH_SIZE, _IMAGE_SIZE = 4, (224, 224)


def list_questions(context: PageContext) -> list[Question]:
    return [_build_block_question(context), _build_largest_tensor_question(context)]


def _build_block_question(context: PageContext) -> Question:
    input_shape = context.grid.token_count, context.model.width

    def compute_verdict() -> Verdict:
        trace = context.run_job(compute_trace, context.model, context.pixels)
        shapes = {step.name: step.shape for step in trace}
        token_count, width = shapes["1.mlp.sum"]
        return Verdict(
            0 if token_count < input_shape[0] else 1 if width > input_shape[1] else 2,
            f"It hands on {formatting.format_shape(shapes['1.mlp.sum'])}, although its MLP widens "
            f"the tokens to {formatting.format_shape(shapes['1.mlp.gelu'])} on the way.",
            "Attention and the MLP each add their result to their input, so the shapes must "
            "match. That is also why blocks can be stacked to any depth.",
        )

    return Question(
        "block-shape",
        f"The first block takes a tensor of shape {formatting.format_shape(input_shape)}. What "
        "does it hand on?",
        ("Fewer tokens", "Wider tokens", "The same shape"),
        {
            settings.TRACE_TAB: None,
            settings.LAYER: 1,
            settings.TRACE_STEP: "mlp.sum",
            settings.SHOW_TRACE_TABLE: None,
        },
        Target("trace", "1.mlp.sum"),
        compute_verdict,
    )


def _build_largest_tensor_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        design = Design.from_model(context.model, _SMALL_PATCH_SIZE, _IMAGE_SIZE)
        steps = {step.name: step for step in design.trace()}
        candidates = [steps[name] for name in ("image", "1.mlp.gelu", "1.attention.scores")]
        sizes = [step.size for step in candidates]
        return Verdict(
            sizes.index(max(sizes)),
            "The picture has {} numbers, the MLP's hidden layer {} and the scores {}.".format(
                *map(formatting.format_count, sizes)
            ),
            f"Each of the {design.token_count:,} tokens has {design.mlp_width:,} hidden numbers, "
            f"but {design.heads * design.token_count:,} scores: one for every token, in each head. "
            "Only the scores grow with the square of the token count.",
        )

    return Question(
        "largest-tensor",
        "Give this model patches of {0}×{0} pixels on a {1}×{2} picture. Which tensor is the "
        "largest?".format(_SMALL_PATCH_SIZE, *_IMAGE_SIZE),
        ("The picture", "The MLP's hidden layer", "The attention scores"),
        {
            **build_design_settings(_SMALL_PATCH_SIZE, _IMAGE_SIZE),
            settings.TRACE_TAB: "What if",
            settings.DESIGN_STEP: "attention.scores",
            settings.SHOW_TRACE_TABLE: None,
        },
        Target("what if"),
        compute_verdict,
    )
