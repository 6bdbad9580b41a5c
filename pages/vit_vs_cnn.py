import streamlit as st

from vitcore.training.cnn import forward_cnn
from vitcore.training.shift_response import compute_shift_response
from vitcore.training.trainer import Trainer
from vitui.app.features.training_controls import render_live_training
from vitui.app.layout import page
from vitui.app.rendering.figure_component import FigureVariant, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitui.server.live_training import load_data_size_study
from vitviz import Figure
from vitviz.figures import training as figures

context = page.begin_page()


def build_shift_figure(shift: int) -> Figure:
    response = context.run_job(compute_shift_response, context.model, context.pixels, shift)
    # A job, so that the shifted image is encoded once.
    return context.run_job(figures.build_shift_figure, context.prepared_image, shift, response)


st.header("Small models, trained from scratch", anchor=False)
task_name = settings.TRAINING_TASK.render_buttons(label_visibility="collapsed")
figures_by_task = {
    name: figures.build_study_figure(load_data_size_study(), name)
    for name in settings.TRAINING_TASK.options
}
study_figure = figures_by_task.pop(task_name)
variants = [
    FigureVariant({settings.TRAINING_TASK: name}, figure)
    for name, figure in figures_by_task.items()
]
render_figure("study", study_figure, None, None, variants)

st.header("What a shift does to each", anchor=False)
slider_column, figure_column = st.columns([1, 3], gap="medium")
with slider_column:
    render_markdown(
        "Move the photo a few pixels. A convolution gives the same features, moved along. A ViT's "
        "grid stays where it is, so its tokens change, unless the shift is a whole patch."
    )
    shift_pixels = settings.SHIFT_PIXELS.render_slider(max_value=context.model.patch_size)
with figure_column:
    variants = [
        FigureVariant({settings.SHIFT_PIXELS: shift}, build_shift_figure(shift))
        for shift in (shift_pixels - 1, shift_pixels + 1)
        if settings.SHIFT_PIXELS.min_value <= shift <= context.model.patch_size
    ]
    render_figure("shift", build_shift_figure(shift_pixels), context, None, variants)

st.header("The paper's evidence", anchor=False)
render_figure("paper", figures.build_paper_figure())
st.caption(
    "Top-1 is the share of photos whose first label is right. An exaFLOP is 10¹⁸ arithmetic "
    "operations."
)

st.header("Train them yourself", anchor=False)
training_container = st.container()
page.end_page(
    context,
    [compute_shift_response, Trainer.train_steps, forward_cnn],
)
with training_container:
    render_live_training(task_name)
