import streamlit as st

from vitcore import patchify
from vitcore.checks.bugs import RESHAPE_BUGS, list_applicable_bugs, predict_with_bug
from vitui.app.layout import page
from vitui.app.rendering.figure_component import FigureVariant, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitviz.figures import bugs as figures

context = page.begin_page()
model, grid, pixels, answer = context.model, context.grid, context.pixels, context.answer
bug_names = list_applicable_bugs(model.preprocess_config, model.patch_size)
reshape_bug_names = [bug_name for bug_name in bug_names if bug_name in RESHAPE_BUGS]

with st.container(horizontal=True, vertical_alignment="center"):
    bug_name = settings.INPUT_BUG.render_buttons(reshape_bug_names, label_visibility="collapsed")
    bug = RESHAPE_BUGS[bug_name]
    render_markdown(
        f"The right code gives `{patchify(pixels, grid.patch_size).shape}`, the wrong code gives "
        f"`{bug.patchify(pixels, grid.patch_size).shape}`, and **neither raises an error**."
    )
patch_index = settings.PATCH_INDEX.get_patch_index(
    context.coordinates, 5 if grid.patch_count == 16 else None
)
# A bug becomes a variant once its answer is cached, so that the figure waits for one pass only.
answers_by_bug = {
    name: context.get_cached_result(predict_with_bug, model, pixels, name)
    for name in reshape_bug_names
} | {bug_name: context.run_job(predict_with_bug, model, pixels, bug_name)}
figures_by_bug = {
    name: figures.build_wrong_reshape_figure(
        model, context.prepared_image, name, answer, bug_answer, patch_index
    )
    for name, bug_answer in answers_by_bug.items()
    if bug_answer is not None
}
figure = figures_by_bug.pop(bug_name)
variants = [
    FigureVariant({settings.INPUT_BUG: name}, variant_figure)
    for name, variant_figure in figures_by_bug.items()
]
render_figure("reshape", figure, context, None, variants, patch=settings.PATCH_INDEX)

st.header("The test that passes anyway", anchor=False)
render_markdown(context.run_job(figures.describe_round_trip, bug_name, pixels, grid.patch_size))

st.header("Other silent bugs", anchor=False)
with st.empty():
    bug_answers = context.run_jobs(
        predict_with_bug, [(model, pixels, bug_name) for bug_name in bug_names], "Running each bug"
    )
    render_figure(
        "bugs",
        figures.build_bug_ranking_figure(model, answer, dict(zip(bug_names, bug_answers))),
        context,
    )

page.end_page(
    context,
    [patchify, *(RESHAPE_BUGS[bug_name].reorder_values for bug_name in reshape_bug_names)],
)
