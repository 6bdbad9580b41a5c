"""The questions of the Cost page."""

from vitcore import Cost, Design
from vitui.app.compute.page_context import PageContext
from vitui.app.features.design_controls import build_design_settings
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz import formatting

_LOW_RATIO, _HIGH_RATIO = 3, 8
_BATCH_SIZE, _IMAGE_SIDE_PIXELS = 32, 384
_MEMORY_EXPLANATIONS = {
    "activations": "Training keeps every block's tensors for the backward pass. With this few "
    "tokens for its width, they outweigh even the n×n scores.",
    "attention scores": "Training keeps an n×n matrix of scores for every head, block and image. "
    "Fused attention computes them again in the backward pass, and stores none.",
}


def list_questions(context: PageContext) -> list[Question]:
    questions = [_build_memory_question(context)]
    if 1 < context.model.patch_size <= settings.COST_PATCH_SIZE.max_value:
        questions.insert(0, _build_work_question(context))
    return questions


def _build_work_question(context: PageContext) -> Question:
    model, (height, width) = context.model, context.preprocess_config.input_size
    small_size = model.patch_size // 2

    def compute_verdict() -> Verdict:
        before, after = (
            Design.from_model(model, size, (height // size * size, width // size * size))
            for size in (model.patch_size, small_size)
        )
        ratio = round(after.macs / before.macs, 2)
        pair_text = formatting.format_ratio(after.token_count**2 / before.token_count**2)
        work_text = formatting.format_ratio(after.macs / before.macs)
        return Verdict(
            (ratio >= _LOW_RATIO) + (ratio > _HIGH_RATIO),
            f"There are {pair_text} the pairs, and {work_text} the work.",
            f"Only the scores and their weighted means grow with the pairs, and they were "
            f"{before.attention_macs_fraction:.1%} of the work. The rest is done once for each "
            "token or pixel.",
        )

    return Question(
        "work",
        f"Shrink the patches from {model.patch_size} to {small_size} pixels a side. How many times "
        "the multiply-adds does the model need?",
        (f"Under {_LOW_RATIO}×", f"{_LOW_RATIO}× to {_HIGH_RATIO}×", f"Over {_HIGH_RATIO}×"),
        {
            settings.COST_TAB: None,
            settings.COST_IMAGE_HEIGHT: None,
            settings.COST_IMAGE_WIDTH: None,
            settings.COST_PATCH_SIZE: small_size,
        },
        Target("cost", "share of the work"),
        compute_verdict,
    )


def _build_memory_question(context: PageContext) -> Question:
    patch_size = context.model.patch_size
    side = max(1, _IMAGE_SIDE_PIXELS // patch_size) * patch_size

    def compute_verdict() -> Verdict:
        design = Design.from_model(context.model, patch_size, (side, side))
        cost = Cost(design, design.parameters, _BATCH_SIZE, "training", "bf16", "eager")
        category = max(cost.memory_mib, key=cost.memory_mib.__getitem__)
        return Verdict(
            {"activations": 1, "attention scores": 2}.get(category, 0),
            f"The largest part is the {category}: "
            f"{formatting.format_mebibytes(cost.memory_mib[category])} of "
            f"{formatting.format_mebibytes(cost.peak_mib)}.",
            _MEMORY_EXPLANATIONS.get(
                category,
                "This model has so few tokens for its size that the fixed costs are the largest. "
                "The activations and scores grow with the batch.",
            ),
        )

    return Question(
        "memory",
        f"Train this model on batches of {_BATCH_SIZE} pictures of {side}×{side}, in bf16 and "
        "with eager attention. What takes the most memory?",
        ("Weights and other fixed costs", "Activations", "Attention scores"),
        {
            **build_design_settings(patch_size, (side, side)),
            settings.COST_TAB: "Will it fit?",
            settings.BATCH_SIZE: _BATCH_SIZE,
            settings.WORKLOAD: "training",
            settings.PRECISION: "bf16",
            settings.ATTENTION_KERNEL: "eager",
        },
        Target("memory"),
        compute_verdict,
    )
