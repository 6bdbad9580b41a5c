"""The questions of the Encoder block page."""

import numpy as np

from vitcore import WIRINGS, gradient_sizes, residual_stream, rows_moved, without
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.answer_change import classify_change, get_output_name, list_change_options
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz.figures.gradients import describe_last_gradients, rank_wirings


def list_questions(context: PageContext) -> list[Question]:
    return [
        _build_ablation_question(context),
        _build_mixing_question(context),
        _build_design_question(context),
    ]


def _build_ablation_question(context: PageContext) -> Question:
    model = context.model

    def compute_verdict() -> Verdict:
        stream = context.run_job(residual_stream, model, context.pixels)
        size_text = (
            f"This MLP's output is {stream.relative_update_norms[0, 1]:.2g} times as long as the "
            "token that it is added to."
        )
        return classify_change(
            model,
            stream.answer,
            context.run_job(without, model, stream, 1, ("mlp",)),
            if_small=f"{size_text} The residual stream carries the tokens past the gap, and for "
            "this photo that is enough.",
            if_large=f"{size_text} Every later block was trained to read a residual stream that "
            "contains it.",
        )

    return Question(
        "first-mlp",
        f"Switch off the first block's MLP. What happens to the {get_output_name(model)}?",
        list_change_options(model),
        {
            settings.BLOCK_TAB: None,
            settings.LAYER: 1,
            settings.USE_ATTENTION: None,
            settings.USE_MLP: False,
        },
        Target("switched"),
        compute_verdict,
        requires_training=True,
    )


def _build_mixing_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        with_attention, without_attention = (
            int(np.count_nonzero(distances[1]))
            for distances in context.run_jobs(
                rows_moved, [(context.model, context.pixels, 0, is_on) for is_on in (True, False)]
            )
        )
        token_count = context.grid.token_count
        option_index = 2 if with_attention == token_count else int(with_attention > 1)
        explanation = "Each token takes a weighted mean of all the tokens, however far away."
        if not without_attention:
            explanation = "This patch is mid-grey, so its negative is the same patch."
        elif with_attention < token_count:
            explanation += " But some give this patch so little weight that rounding hides it."
        return Verdict(
            option_index,
            f"{with_attention:,} of {token_count:,} tokens have changed. With attention off, it "
            f"is {without_attention}.",
            explanation,
        )

    return Question(
        "mixing",
        "Turn the top left patch into its negative. How many tokens have changed after one "
        "attention step?",
        ("At most its own", "Several, but not all", "All of them"),
        {settings.BLOCK_TAB: "What mixes tokens", settings.PATCH_INDEX: 0},
        Target("mixing", "With attention"),
        compute_verdict,
    )


def _build_design_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        gradient_norms = {wiring: context.run_job(gradient_sizes, wiring) for wiring in WIRINGS}
        best_wiring, *_ = rank_wirings(gradient_norms)
        return Verdict(
            list(WIRINGS).index(best_wiring),
            describe_last_gradients(gradient_norms),
            "The other two designs make the tokens alike, and then where a token looks makes no "
            "difference.",
        )

    return Question(
        "design",
        "In a deep, untrained stack of blocks, which design gives the last layer's queries the "
        "largest gradient to learn from?",
        tuple(wiring.capitalize() for wiring in WIRINGS),
        {settings.BLOCK_TAB: "Why this design"},
        Target("gradients", "At the queries"),
        compute_verdict,
    )
