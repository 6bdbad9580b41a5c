"""The button that downloads the blank notebook with a page's exercise."""

from functools import cache

import streamlit as st

from vitcore.exercises.steps import EXERCISES, NOTEBOOK_DIRECTORY

# The exercise and its subject. An empty exercise name stands for the PyTorch notebook.
EXERCISES_BY_PAGE = {
    "start": ("vit", "the whole model"),
    "patches": ("patchify", "patchify"),
    "shape_trace": ("multi_head_attention", "the split into heads"),
    "jigsaw": ("embed", "the position embedding"),
    "cost": ("attention", "the n × n score matrix"),
    "wrong_reshape": ("patchify", "the right reshape"),
    "attention": ("attention", "attention"),
    "encoder_block": ("block", "a block"),
    "positions": ("embed", "the position embedding"),
    "why_this_label": ("vit", "the path from patches to logits"),
    "vit_vs_cnn": ("", "a ViT that you train"),
    "your_labels": ("", "a ViT that learns new classes"),
    "your_photos": ("vit", "a ViT that names your photo"),
    "compare": ("embed", "the step from patches to tokens"),
    "check_my_code": ("", "a ViT for check_model to test"),
}


def render_exercise_link(page_slug: str) -> None:
    exercise_name, subject = EXERCISES_BY_PAGE[page_slug]
    filename, location = "vit_pytorch.ipynb", "in the PyTorch notebook"
    if exercise_name:
        filename = "vit_numpy.ipynb"
        location = f"in step {EXERCISES[exercise_name].number} of the NumPy notebook"
    st.download_button(
        f"**Exercise:** write {subject}, {location}",
        _read_notebook(filename),
        filename,
        "application/x-ipynb+json",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


@cache
def _read_notebook(filename: str) -> bytes:
    return (NOTEBOOK_DIRECTORY / filename).read_bytes()
