from dataclasses import replace

import streamlit as st

from vitcore import InputError, Model, Report
from vitcore.checkpoints.head_file import serialize_head
from vitcore.datasets.logistic_regression import fit_logistic_regression
from vitcore.datasets.transfer import fit_head_to_embeddings
from vitcore.model import forward
from vitcore.model.text import TextModel, forward_text
from vitui.app.compute.page_context import PageContext
from vitui.app.features import custom_labels, example_heads, model_loading
from vitui.app.layout import page
from vitui.app.layout.page import DisplayedRun
from vitui.app.rendering import components
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import callbacks, settings
from vitui.app.state.session_state import get_session_state
from vitui.app.uploads import file_uploads
from vitui.app.uploads.example_gallery import render_example_gallery
from vitui.app.uploads.example_uploads import render_example_controls, render_example_summary
from vitui.server import image_sets, options
from vitviz.figures import labels as figures
from vitviz.formatting import make_file_stem

context = page.begin_page()


def render_use_labels_button(is_in_use: bool, label_source: str, model_name: str = "") -> None:
    button_label = "Every page uses these labels" if is_in_use else "Use these labels on every page"
    st.button(
        button_label,
        type="primary",
        disabled=is_in_use,
        on_click=callbacks.select_labels,
        args=[label_source, model_name],
    )


def render_fitted_head(
    fitted_context: PageContext, label_source: str, report: Report | None
) -> DisplayedRun:
    title = "The photo"
    if label_source == settings.SAMPLE_EXAMPLES and context.image.is_sample:
        held_out_image = context.run_job(
            image_sets.load_source_image,
            context.register_dataset_image(image_sets.load_texture_crops(1).images[-1]),
        )
        fitted_context, title = replace(fitted_context, image=held_out_image), "An unseen crop"
    figure = figures.build_fitted_head_figure(
        fitted_context.model, fitted_context.prepared_image, fitted_context.answer, title, report
    )
    render_figure("fitted", figure, fitted_context)
    with st.container(horizontal=True):
        render_use_labels_button(settings.LABEL_SOURCE.value == label_source, label_source)
        if click_id := components.render_save_button("Save this head", "save-head"):
            filename = f"{make_file_stem(fitted_context.model.name)}-head.safetensors"
            components.send_download(filename, serialize_head(fitted_context.model), click_id)
    return DisplayedRun(fitted_context)


def render_examples_tab() -> None:
    render_markdown(
        "The head is the last layer: it turns the photo's embedding, one vector, into a "
        "score for each class. To teach the model your classes, keep the rest as it is and fit a "
        "new head to a few examples. This is the paper's *transfer* step, in its few-shot form."
    )
    result_column, input_column = st.container(key="inputs-first").columns([3, 2], gap="medium")
    with input_column:
        uploaded_set = render_example_controls()
        skipped_files_container = st.container()
    label_source = example_heads.select_example_source()
    has_uploads = label_source == settings.UPLOADED_EXAMPLES
    example_set = uploaded_set if has_uploads else example_heads.get_example_set(label_source)
    with result_column:
        with st.container():  # always present, so that the gallery keeps its position
            is_ready = not has_uploads or render_example_summary(uploaded_set)
        progress_container = st.container(gap=None)
        # Cleared for a new set, or the previous head and its buttons would stay during the fit.
        set_hash = hash(tuple((item.content_key, item.sample_label) for item in example_set.images))
        is_same_set = get_session_state().fitted_set_hash == set_hash
        head_slot = st.container() if is_same_set else st.empty()
        if example_set.images and not uploaded_set.has_unchosen_reading:
            render_example_gallery(context, example_set)
    unreadable_files, displayed_run = [], None
    if is_ready:
        with progress_container:
            try:
                fit_result = example_heads.fit_head_to_examples(context, example_set)
                report = example_heads.score_other_splits(fit_result.context, example_set)
            except InputError as error:
                st.info("There is no head yet.")
                st.text(str(error))
            else:
                unreadable_files = fit_result.skipped_files
                with head_slot if is_same_set else head_slot.container():
                    displayed_run = render_fitted_head(fit_result.context, label_source, report)
                get_session_state().fitted_set_hash = set_hash
    with skipped_files_container:
        file_uploads.render_skipped_files([*uploaded_set.skipped_files, *unreadable_files])
    page.end_page(
        context,
        [fit_head_to_embeddings, fit_logistic_regression, Model.with_head],
        displayed_run,
    )


def render_text_labels_tab() -> None:
    has_text_model = context.base_model.text_model is not None
    subject = "The model in the sidebar" if has_text_model else "**SigLIP**"
    render_markdown(
        f"{subject} is a ViT that was trained beside a text encoder, until each photo's "
        "embedding, one vector, lay close to its caption's. So any words can be a label."
    )
    model_loader, displayed_run = None, None
    if has_text_model:
        model_loader = context.model_loader
    elif options.ZERO_SHOT_MODEL in options.get_model_specs():
        model_loader = model_loading.wait_for_model(options.ZERO_SHOT_MODEL)
    else:
        render_markdown("The host has switched this model off. Labels from examples work on any.")
    if model_loader:
        with st.container(horizontal=True, vertical_alignment="bottom", key="text-labels"):
            settings.TEXT_LABELS.render_input()
            is_in_use = (
                context.model_loader is model_loader
                and settings.LABEL_SOURCE.value == settings.DEFAULT_LABELS
            )
            render_use_labels_button(is_in_use, settings.DEFAULT_LABELS, model_loader.name)
        zero_shot_context = custom_labels.apply_default_labels(
            replace(context, model_loader=model_loader, model_override=None, resolution=None)
        )
        text_labels, error_messages = custom_labels.validate_text_labels(zero_shot_context)
        for message in error_messages:
            st.text(message)
        if not text_labels:
            st.text("With no labels given, these are examples.")
        model, prepared_image, answer = (
            zero_shot_context.model,
            zero_shot_context.prepared_image,
            zero_shot_context.answer,
        )
        render_figure(
            "words",
            figures.build_zero_shot_figure(model, prepared_image, answer),
            zero_shot_context,
        )
        st.header("Words and patches take the same road", anchor=False)
        assert model.text_model
        mask_text = (
            " The words also get a *causal mask*: each token attends only to itself and to earlier "
            "tokens, so only the last one sees the whole text."
        )
        render_markdown(
            "Both become tokens, and the same `encode` function runs on both, with its own "
            f"weights for each.{mask_text if model.text_model.weights.is_causal else ''} "
            "The labels' embeddings then serve as the head."
        )
        render_figure(
            "encoders",
            figures.build_dual_encoder_figure(model, prepared_image, answer),
            zero_shot_context,
        )
        displayed_run = DisplayedRun(zero_shot_context)
    page.end_page(
        context,
        [forward_text, forward.forward, forward.encode, TextModel.build_head],
        displayed_run,
    )


def render_head_file_tab() -> None:
    render_markdown(
        "Open a head that you saved here or with `vitcore.save_head`. Its file names its classes "
        "and its model, and every page will then use them."
    )
    result_column, input_column = st.columns([3, 2], gap="medium")
    with input_column:
        file_uploads.render_uploader("head", "Drop a saved head here")
        if file_uploads.get_upload_store().get_files("head"):
            file_uploads.render_remove_button("Remove my head", "head")
    with result_column:
        render_figure(
            "file",
            figures.build_loaded_head_figure(context.model, context.prepared_image, context.answer),
            context,
        )
    page.end_page(
        context,
        [forward.classify],
        DisplayedRun(context),
    )


tab_renderers = render_examples_tab, render_text_labels_tab, render_head_file_tab
selected_tab = settings.LABELS_TAB.render_tabs()
tab_renderers[settings.LABELS_TAB.options.index(selected_tab)]()
