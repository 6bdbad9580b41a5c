"""The questions of the Your labels page."""

from dataclasses import replace

from vitui.app.compute.page_context import PageContext
from vitui.app.features import custom_labels, example_heads, model_loading
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitui.server import options
from vitviz.figures.labels import compute_head_percent, describe_head_size

_LOW_PERCENT, _HIGH_PERCENT = 1, 10
_LOW_COSINE, _HIGH_COSINE = 0.4, 0.8


def list_questions(context: PageContext) -> list[Question]:
    questions = [_build_head_size_question(context)]
    model_name = (
        context.model_loader.name if context.base_model.text_model else options.ZERO_SHOT_MODEL
    )
    if model_name in options.get_model_specs():
        questions.append(_build_text_question(context, model_name))
    return questions


def _build_head_size_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        example_set = example_heads.get_example_set(example_heads.select_example_source())
        model = example_heads.fit_head_to_examples(context, example_set).context.model
        percent = compute_head_percent(model)
        return Verdict(
            (percent >= _LOW_PERCENT) + (percent > _HIGH_PERCENT),
            describe_head_size(model),
            f"Each of its {len(model.labels)} classes needs only a bias and one weight for each of "
            f"the embedding's {model.embedding_width:,} numbers. Everything that makes the "
            "embedding stays as it was.",
        )

    return Question(
        "head-size",
        "The model learns new classes from the examples. What share of its parameters is fitted?",
        (
            f"Under {_LOW_PERCENT}%",
            f"{_LOW_PERCENT}% to {_HIGH_PERCENT}%",
            f"Over {_HIGH_PERCENT}%",
        ),
        {settings.LABELS_TAB: None},
        Target("fitted"),
        compute_verdict,
    )


def _build_text_question(context: PageContext, model_name: str) -> Question:
    def compute_verdict() -> Verdict | str:
        if not (loader := model_loading.find_loaded_model(model_name)):
            return f"The result appears once {model_name} has loaded."
        text_context = custom_labels.apply_default_labels(
            replace(context, model_loader=loader, model_override=None, resolution=None)
        )
        model, answer = text_context.model, text_context.answer
        assert model.text_model
        weights = model.text_model.weights
        cosine = float(answer.class_logits[answer.label] - (weights.bias or 0)) / weights.scale
        explanation = (
            "Training only needs a photo to lie closer to its own caption than to the others. The "
            f"dot products are multiplied by {weights.scale:.3g}, so small gaps decide the label."
        )
        return Verdict(
            (cosine >= _LOW_COSINE) + (cosine > _HIGH_COSINE),
            f"For “{model.labels[answer.label]}”, the dot product is {cosine:.3f}.",
            explanation,
        )

    return Question(
        "text-cosine",
        "With labels from words, the photo and each label become embeddings of length 1. What is "
        "the best label's dot product with the photo, where 1 means identical?",
        (f"Under {_LOW_COSINE}", f"{_LOW_COSINE} to {_HIGH_COSINE}", f"Over {_HIGH_COSINE}"),
        {settings.LABELS_TAB: "From words"},
        Target("encoders", "The two embeddings meet"),
        compute_verdict,
    )
