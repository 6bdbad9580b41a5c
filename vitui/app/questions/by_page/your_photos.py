"""The questions of the Your photos page."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vitui.app.compute.page_context import PageContext
from vitui.app.compute.scoring import EmbeddedSet, apply_file_name_classes
from vitui.app.features.photos.controls import get_selected_set
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz import formatting


def list_questions(context: PageContext) -> list[Question]:
    return [
        Question(
            "leak",
            "Search this set for copies of a photo, even resized or cropped ones. What turns up?",
            ("No copies", "Copies, but no leak between splits", "A leak between splits"),
            {settings.PHOTOS_TAB: "Duplicates", settings.AUDIT_PAGE: None},
            Target("duplicates"),
            partial(_compute_verdict, context, _describe_duplicates),
        ),
        Question(
            "label-errors",
            "Predict each photo's class from the other photos. How many labels look wrong?",
            ("None", "One", "Several"),
            {settings.PHOTOS_TAB: "Label errors", settings.AUDIT_PAGE: None},
            Target("label errors"),
            partial(_compute_verdict, context, _describe_label_errors),
            requires_training=True,
        ),
    ]


def _compute_verdict(
    context: PageContext, describe_set: Callable[[EmbeddedSet], Verdict | str]
) -> Verdict | str:
    embedded_set = EmbeddedSet(
        replace(context, resolution=None, is_uncropped=False),
        apply_file_name_classes(get_selected_set(context.model), context.model),
    )
    if not embedded_set.series.is_finished:
        return "The result appears when every photo has been read."
    if not embedded_set.readable_indices:
        return "No photo of this set could be read."
    embedded_set.validate_classes_readable()
    return describe_set(embedded_set)


def _describe_duplicates(embedded_set: EmbeddedSet) -> Verdict:
    groups = embedded_set.audit.duplicate_groups
    leak_count = sum(group.crosses_splits for group in groups)
    option_index = bool(groups) + bool(leak_count)
    explanations = (
        "So no photo counts twice, and none is tested after being trained on.",
        "They make some photos count twice, but they do not join two splits.",
        "A model that was trained on one copy can simply recall the other, so a test that counts "
        "it scores too high.",
    )
    return Verdict(
        option_index,
        f"The search found {formatting.format_quantity(len(groups), 'group')} of copies among "
        f"{formatting.format_quantity(len(embedded_set.readable_indices), 'photo')}, and "
        f"{formatting.format_quantity(leak_count, 'leak')} across splits.",
        explanations[option_index],
    )


def _describe_label_errors(embedded_set: EmbeddedSet) -> Verdict | str:
    if embedded_set.class_count < 2:
        return "Labels can be checked only in a set with two or more classes."
    if not (errors := embedded_set.audit.label_errors):
        return Verdict(
            0,
            f"None of the {len(embedded_set.readable_indices):,} photos is flagged.",
            "No photo's embedding points confidently to another class. That does not prove the "
            "labels: an error is missed if the classes look alike to this model.",
        )
    return Verdict(
        min(len(errors), 2),
        f"The check flags {formatting.format_quantity(len(errors), 'photo')}. The likeliest error "
        f"is labeled “{errors[0].given_class}”, and looks like “{errors[0].suggested_class}”.",
        "A head that was fitted to the other photos confidently disagrees with that label. So a "
        "mistake can be the label's, and not the model's.",
    )
