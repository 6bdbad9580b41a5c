"""The question builder of each page."""

from collections.abc import Callable

from vitui.app.compute.page_context import PageContext
from vitui.app.questions.by_page import (
    attention,
    check_my_code,
    compare,
    cost,
    encoder_block,
    jigsaw,
    patches,
    positions,
    shape_trace,
    start,
    vit_vs_cnn,
    why_this_label,
    wrong_reshape,
    your_labels,
    your_photos,
)
from vitui.app.questions.question import Question

QUESTION_BUILDERS: dict[str, Callable[[PageContext], list[Question]]] = {
    "attention": attention.list_questions,
    "check_my_code": check_my_code.list_questions,
    "compare": compare.list_questions,
    "cost": cost.list_questions,
    "encoder_block": encoder_block.list_questions,
    "jigsaw": jigsaw.list_questions,
    "patches": patches.list_questions,
    "positions": positions.list_questions,
    "shape_trace": shape_trace.list_questions,
    "start": start.list_questions,
    "vit_vs_cnn": vit_vs_cnn.list_questions,
    "why_this_label": why_this_label.list_questions,
    "wrong_reshape": wrong_reshape.list_questions,
    "your_labels": your_labels.list_questions,
    "your_photos": your_photos.list_questions,
}
