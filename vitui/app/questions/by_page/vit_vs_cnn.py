"""The questions of the ViT vs CNN page."""

from statistics import fmean

from vitcore.training.shift_response import compute_shift_response
from vitcore.training.tasks import TASKS
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitui.server.live_training import load_data_size_study

_LAYOUT_TASK = "which is left"
_ACCURACY_TOLERANCE = 0.05


def list_questions(context: PageContext) -> list[Question]:
    return [_build_layout_question(), _build_shift_question(context)]


def _build_layout_question() -> Question:
    def compute_verdict() -> Verdict:
        study = load_data_size_study()
        accuracies = study["tasks"][_LAYOUT_TASK]["accuracy"]
        without_positions, with_positions = (
            fmean(accuracies[name][-1]) for name in ("ViT, no positions", "ViT")
        )
        chance = 1 / len(TASKS[_LAYOUT_TASK])
        return Verdict(
            (without_positions > chance + _ACCURACY_TOLERANCE)
            + (without_positions > with_positions - _ACCURACY_TOLERANCE),
            f"After {study['sizes'][-1]:,} examples it scores {without_positions:.0%}, against "
            f"{with_positions:.0%} with position embeddings and {chance:.0%} for guessing.",
            "Both classes have the same two shapes, and a small square patch does not show which "
            "side it came from. A strip as wide as the picture does, so strips need no positions "
            "here.",
        )

    return Question(
        "left-or-right",
        "Train a small ViT, with square patches and no position embeddings, to say which of two "
        "shapes is on the left. How well does it do?",
        ("Like guessing", "In between", "As well as with them"),
        {settings.TRAINING_TASK: _LAYOUT_TASK},
        Target("study"),
        compute_verdict,
    )


def _build_shift_question(context: PageContext) -> Question:
    patch_size = context.model.patch_size

    def compute_verdict() -> Verdict:
        whole_change, half_change = (
            round(response.mean_token_change, 2)
            for response in context.run_jobs(
                compute_shift_response,
                [(context.model, context.pixels, shift) for shift in (patch_size, patch_size // 2)],
            )
        )
        return Verdict(
            (whole_change > 0) + (whole_change > half_change),
            f"They change by {whole_change:.0%} on average, and by {half_change:.0%} for a shift "
            f"of {patch_size // 2} pixels.",
            "Each patch lands exactly on the next one's place, so the same tokens come out, one "
            "place along. The patch embedding is a convolution whose stride is the patch size.",
        )

    return Question(
        "whole-shift",
        f"Shift the photo by one whole patch, {patch_size} pixels. Before positions are added, how "
        "much does the token of each part of the photo change?",
        ("Not at all", "Less than for half a patch", "More than for half a patch"),
        {settings.SHIFT_PIXELS: patch_size},
        Target("shift", "Patch tokens"),
        compute_verdict,
    )
