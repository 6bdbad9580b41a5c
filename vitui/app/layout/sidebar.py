"""The sidebar inputs that all pages use: image, model and resolution."""

import streamlit as st

from vitcore.images.preprocess import PreprocessConfig
from vitui.app.compute.page_context import PageContext
from vitui.app.features import preferred_model
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.messages import render_sidebar_message
from vitui.app.state import settings
from vitui.app.state.session_state import SidebarInputs, get_session_state
from vitui.app.uploads import file_uploads, image_uploads
from vitui.server import options
from vitui.server.memory import JobKind
from vitui.server.source_images import SAMPLE_CREDITS
from vitviz.figures.previews import build_crop_figure


def select_toy_model() -> None:
    settings.MODEL.set_value("toy")
    settings.IMAGE.set_value("gradient")
    settings.RESOLUTION.reset_value()


def render_inputs(preferred_model_name: str) -> None:
    with st.sidebar:
        image_labels = image_uploads.list_image_labels()
        with st.container(gap="xsmall"):
            file_uploads.render_uploader("uploads", "Drop your photo here")
            st.caption(
                "It stays in this tab and in the server's memory: never on the server's disk."
            )
            if upload_count := len(file_uploads.get_upload_store().get_files("uploads")):
                button_label = "Remove my photos" if upload_count > 1 else "Remove my photo"
                file_uploads.render_remove_button(button_label, "uploads")
        image_option = image_uploads.render_image_menu(settings.IMAGE, image_labels)
        get_session_state().preview_container = st.container(gap="xsmall")
        model_name = settings.MODEL.render_selectbox(
            list(options.get_model_specs()),
            default=preferred_model.select_default_model(preferred_model_name),
            filter_mode=None,
        )
        get_session_state().model_options_container = st.container(gap="xsmall")
        get_session_state().sidebar_message_placeholder = st.container(
            key="sidebar-message"
        ).empty()
        is_uncropped = settings.DISABLE_CROP.render_toggle()
        st.button("Toy model and gradient", on_click=select_toy_model, width="stretch")
    image = image_uploads.load_image(image_option)
    get_session_state().sidebar_inputs = SidebarInputs(image, model_name, is_uncropped)


def consume_inputs() -> SidebarInputs:
    """Return this run's inputs and clear them, so that the session does not retain the image."""
    sidebar_inputs = get_session_state().sidebar_inputs
    assert sidebar_inputs is not None
    get_session_state().sidebar_inputs = None
    return sidebar_inputs


def select_resolution(context: PageContext, largest_job_kind: JobKind | None) -> PageContext:
    """Render the resolution selector, and return `context` at the selected resolution.

    The options are limited to the resolutions at which `largest_job_kind` can run.
    """
    supported_resolutions = [
        resolution
        for resolution in settings.RESOLUTION_OPTIONS
        if not largest_job_kind
        or context.with_resolution(int(resolution)).can_run_job(largest_job_kind)
    ]
    menu_resolutions = [
        resolution
        for resolution in settings.RESOLUTION_OPTIONS
        if resolution in (*supported_resolutions, settings.RESOLUTION.value)
    ]
    with get_session_state().model_options_container:
        resolution = settings.RESOLUTION.render_selectbox(
            ["native", *menu_resolutions], filter_mode=None
        )
    if resolution not in ("native", *supported_resolutions):  # other pages keep the choice
        message = f"On this server, this page cannot run this model at {resolution} pixels"
        resolution = ["native", *supported_resolutions][-1]
        fallback_text = (
            "native one"
            if resolution == "native"
            else f"highest resolution that it can, {resolution}"
        )
        st.warning(f"{message}, so it uses the {fallback_text}.")
        render_sidebar_message(f"{message}, so it uses the {fallback_text}.")
    return context.with_resolution(None if resolution == "native" else int(resolution))


def render_preview(context: PageContext) -> None:
    image = context.image
    height, width = context.preprocess_config.input_size
    credit_text = SAMPLE_CREDITS.get(image.content_key, "A copied link will not carry your photo.")
    caption = f"The model gets the bright part, at {height}×{width}. {credit_text}"
    with get_session_state().preview_container:
        figure = build_crop_figure(image.preview, context.coordinates.crop_box, caption)
        render_figure("preview", figure, context)
    with get_session_state().model_options_container:
        st.caption(format_preprocessing(context.preprocess_config))


def format_preprocessing(config: PreprocessConfig) -> str:
    """Return a sentence with the resize, filter, crop and normalization that `config` applies."""
    resize_text = "{}×{}".format(*config.resize_size)
    if not config.is_squashed:
        is_square = config.resize_size[0] == config.resize_size[1]
        resize_text = (
            f"{config.resize_size[0]} on its short side" if is_square else f"cover {resize_text}"
        )
    has_crop = not config.is_squashed or config.resize_size != config.input_size
    crop_text = ", cropped to {}×{}".format(*config.input_size) if has_crop else ""
    mean_text, std_text = (
        ", ".join(f"{value:.3g}" for value in (values if len(set(values)) > 1 else values[:1]))
        for values in (config.mean, config.std)
    )
    return (
        f"The photo is resized to {resize_text} ({config.resample.name.lower()}){crop_text} "
        f"and normalised with mean {mean_text} and std {std_text}."
    )
