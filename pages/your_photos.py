from dataclasses import replace
from typing import Any

import streamlit as st

from vitcore.datasets.audit.audit import build_audit
from vitcore.datasets.report import build_report, score_sample
from vitui.app.compute.job_series import JobSeries
from vitui.app.compute.scoring import EmbeddedSet, ScoredSet, apply_file_name_classes
from vitui.app.features.photos import audit, bugs, class_menus, controls, mistakes
from vitui.app.layout import page
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.uploads import file_uploads
from vitui.app.uploads.dataset_summary import render_dataset_summary
from vitui.server import dataset_jobs
from vitviz import Figure
from vitviz.figures.evaluation import build_accuracy_headline
from vitviz.panels import Headline

sidebar_context = page.begin_page()
context = replace(sidebar_context, resolution=None, is_uncropped=False)
model = context.model


def render_results(embedded_set: EmbeddedSet) -> JobSeries[Any] | None:
    """Render the accuracy and the selected tab, and return the series to continue, if any."""
    scored_set = None
    with status_column.container(gap="xsmall"):
        if model.labels:
            class_mapping = class_menus.select_class_mapping(embedded_set.image_set, model)
            scored_set = ScoredSet(embedded_set, class_mapping)
    tab_name = controls.select_tab()
    if not embedded_set.series.is_finished:
        controls.render_tab_counts({})
        with status_column:
            is_running = controls.render_embedding_progress(embedded_set)
        if tab_name == "Mistakes" and scored_set and embedded_set.readable_indices:
            mistakes.render_mistakes(scored_set)
        else:
            st.caption("The results appear when every photo has been read.")
        return embedded_set.series if is_running else None
    if not embedded_set.readable_indices:
        st.info("No photo of this set could be read.")
        return None
    embedded_set.validate_classes_readable()

    search = audit.create_shortcut_search(embedded_set)
    counts_by_tab = {"Duplicates": len(embedded_set.audit.duplicate_groups)}
    if embedded_set.class_count > 1:
        counts_by_tab["Label errors"] = len(embedded_set.audit.label_errors)
    if search and search.report:
        counts_by_tab["Shortcuts"] = len(search.report.shortcuts)
    if scored_set and scored_set.report.accuracy is not None:
        counts_by_tab["Mistakes"] = len(scored_set.report.mistakes)
    controls.render_tab_counts(counts_by_tab)
    if scored_set:
        headline = build_accuracy_headline(scored_set.report, bool(model.training_hashes))
    else:
        headline = Headline("This model has no classes,", caption="so there is no accuracy.")
    with status_column:
        mistakes.render_set_figure("accuracy", Figure([headline]), context)

    if tab_name == "Duplicates":
        audit.render_duplicates(embedded_set)
    elif tab_name == "Label errors":
        audit.render_label_errors(embedded_set)
    elif tab_name == "Shortcuts":
        return audit.render_shortcuts(embedded_set, search)
    elif not scored_set:
        mistakes.render_unscored_images(embedded_set)
    elif tab_name == "Bugs":
        return bugs.render_bugs(scored_set)
    else:
        mistakes.render_mistakes(scored_set)
    return None


intro_column, upload_column = st.columns([3, 2], gap="medium")
with upload_column:
    file_uploads.render_set_uploader("photos")
with intro_column:
    render_markdown(
        "One photo cannot say how good a model is. Give it a labeled set to see its accuracy, its "
        "mistakes, and the faults in the set itself."
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        set_name, image_set = controls.select_image_set(model)
    if note := controls.NOTES_BY_SET_NAME.get(set_name):
        st.caption(note)
embedded_set = EmbeddedSet(context, apply_file_name_classes(image_set, model))
summary_column, status_column = st.columns(2, gap="medium", vertical_alignment="center")
with summary_column:
    has_one_reading = render_dataset_summary(embedded_set.image_set)

pending_series = None
with st.container(), catch_input_errors():
    if has_one_reading:
        pending_series = render_results(embedded_set)
file_uploads.render_skipped_files(embedded_set.skipped_files)

page.end_page(
    sidebar_context,
    [dataset_jobs.compute_features, score_sample, build_report, build_audit],
)
if pending_series:
    with catch_input_errors():
        pending_series.run_batch()
        st.rerun()
