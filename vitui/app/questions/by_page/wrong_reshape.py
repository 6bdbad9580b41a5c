"""The questions of the Wrong reshape page."""

from vitcore.checks.bugs import list_applicable_bugs, predict_with_bug
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.answer_change import classify_change, get_output_name, list_change_options
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz import formatting

_RESHAPE_BUG = "wrong axes"
# bug name -> (option, explanation if it is the worst)
_RANKED_BUGS = {
    "BGR": (
        "Red and blue swapped (BGR)",
        "Swapping red and blue keeps every shape, so on this photo the model relies on colour.",
    ),
    "sideways": (
        "The photo on its side",
        "Turning the photo keeps every colour, so on this photo the model relies on which way is "
        "up.",
    ),
    "not normalised": (
        "Values not normalised",
        "Skipping normalisation keeps every shape, so on this photo the model relies on contrast "
        "and brightness.",
    ),
}


def list_questions(context: PageContext) -> list[Question]:
    bug_names = list_applicable_bugs(context.model.preprocess_config, context.model.patch_size)
    questions = [_build_reshape_question(context)] if _RESHAPE_BUG in bug_names else []
    ranked_names = [bug_name for bug_name in _RANKED_BUGS if bug_name in bug_names]
    if len(ranked_names) > 1:
        questions.append(_build_ranking_question(context, ranked_names))
    return questions


def _build_reshape_question(context: PageContext) -> Question:
    model = context.model

    def compute_verdict() -> Verdict:
        return classify_change(
            model,
            context.answer,
            context.run_job(predict_with_bug, model, context.pixels, _RESHAPE_BUG),
            if_small="The tokens hold the wrong pixels, but this photo hides it. That is why one "
            "photo is no test of a patchify.",
            if_large="The patch embedding expects neighbouring pixels, and gets pixels from all "
            "over the photo. The shape is right, so the model answers anyway.",
        )

    return Question(
        "wrong-axes",
        "A transpose with the wrong axes gives each token a few pixels of every patch. What "
        f"happens to the {get_output_name(model)}?",
        list_change_options(model),
        {settings.INPUT_BUG: _RESHAPE_BUG},
        Target("reshape", "With the bug"),
        compute_verdict,
        requires_training=True,
    )


def _build_ranking_question(context: PageContext, bug_names: list[str]) -> Question:
    model = context.model

    def compute_verdict() -> Verdict:
        reference = context.answer
        answers = context.run_jobs(
            predict_with_bug, [(model, context.pixels, bug_name) for bug_name in bug_names]
        )
        scores = [round(answer.support_for(reference), 2) for answer in answers]
        worst_index, *tied_indices = (
            index for index, score in enumerate(scores) if score == min(scores)
        )
        reference_score = round(reference.support_for(reference), 2)
        score_text = ", ".join(f"{name} {score:z.2f}" for name, score in zip(bug_names, scores))
        _, worst_text = _RANKED_BUGS[bug_names[worst_index]]
        explanation = f"{worst_text} Another photo can rank the bugs differently."
        if min(scores) > 0.9 * reference_score:
            explanation = (
                "But none of them costs this photo even a tenth. Each leaves the object "
                "recognisable, which is how such bugs go unnoticed."
            )
        elif tied_indices:
            explanation = "The worst are tied: each takes away something that this photo needs."
        return Verdict(
            worst_index,
            f"The {formatting.describe_score(model, reference)} is {reference_score:.2f} with no "
            f"bug. With each: {score_text}.",
            explanation,
            tuple(tied_indices),
        )

    return Question(
        "worst-bug",
        "These bugs leave the patches in order. Which does the most harm on this photo?",
        tuple(_RANKED_BUGS[bug_name][0] for bug_name in bug_names),
        {},
        Target("bugs"),
        compute_verdict,
        requires_training=True,
    )
