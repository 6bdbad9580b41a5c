"""The questions of the Attention page."""

from vitcore import survey_attention
from vitcore.analysis.attention import uniform_distance
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings

_HIGH_RATIO = 10


def list_questions(context: PageContext) -> list[Question]:
    questions = [_build_self_weight_question(context)]
    if context.grid.patch_count > 1:
        questions.insert(0, _build_distance_question(context))
    return questions


def _build_distance_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        distances = context.run_job(survey_attention, context.model, context.pixels).distances[0]
        baseline = uniform_distance(context.grid)
        near_count = int((distances < baseline / 2).sum())
        option_index = 0 if near_count == len(distances) else 1 if near_count else 2
        explanations = (
            "Attention could reach the whole photo at once, but this model has learned to start "
            "nearby, as a CNN must.",
            "Every token can reach every other from the first block on. Training made some heads "
            "local, like a convolution, and left others global.",
            "Nothing ties attention to nearby patches, as a convolution is tied, and this model's "
            "first block does not favour them much.",
        )
        return Verdict(
            option_index,
            f"{near_count} of {len(distances)} stay under {baseline / 2:.0f} pixels. The nearest "
            f"looks {distances.min():.0f} pixels away on average and the furthest "
            f"{distances.max():.0f}, against {baseline:.0f} for even attention.",
            explanations[option_index],
        )

    return Question(
        "local-heads",
        "Call an attention head local if it looks under half as far as even attention would. How "
        "many of the first block's heads are local?",
        ("All", "Some", "None"),
        {settings.ATTENTION_TAB: "Distance"},
        Target("Mean attention distance"),
        compute_verdict,
        requires_training=True,
    )


def _build_self_weight_question(context: PageContext) -> Question:
    grid = context.grid
    token_index = grid.first_patch_index + grid.center_patch_index

    def compute_verdict() -> Verdict:
        summary = context.run_job(survey_attention, context.model, context.pixels)
        breakdown = summary.compute_breakdown(1, 1, token_index, token_index)
        ratio = breakdown.weight * grid.token_count
        score_text = (
            "In this attention head, its own key is the best match all the same."
            if breakdown.score == breakdown.max_score
            else f"Here it scores {breakdown.score:.3f} with its own key, and "
            f"{breakdown.max_score:.3f} with the best one."
        )
        return Verdict(
            (ratio >= 1) + (ratio > _HIGH_RATIO),
            f"Its weight is {breakdown.weight:.4g}, and an even share would be "
            f"{1 / grid.token_count:.4g}.",
            f"A token's query and key come from different matrices, so it need not match itself. "
            f"{score_text}",
        )

    return Question(
        "self-weight",
        "In the first attention head of the first block, how much weight does the centre patch "
        "give itself?",
        ("Less than an even share", f"1 to {_HIGH_RATIO} times that", f"Over {_HIGH_RATIO} times"),
        {
            settings.ATTENTION_TAB: "One weight",
            settings.ATTENTION_LAYER: 1,
            settings.ATTENTION_HEAD: 1,
            settings.QUERY_TOKEN_INDEX: token_index,
            settings.KEY_TOKEN_INDEX: token_index,
        },
        Target("weight", "The arithmetic"),
        compute_verdict,
    )
