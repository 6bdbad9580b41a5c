"""The tab that checks a pipeline's tensor against the config, or against another pipeline's."""

from dataclasses import replace

import streamlit as st

from vitcore import Model, compare_inputs
from vitcore.arrays import Array
from vitcore.checks import examples
from vitcore.checks.tensors import to_hwc_batch
from vitui.app.compute.page_context import PageContext
from vitui.app.features.code_checks.diagnosis_alert import describe_source, render_diagnosis
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import settings
from vitui.app.uploads import array_uploads
from vitui.app.uploads.array_uploads import ArrayUpload
from vitui.server import source_images
from vitviz.figures import checks as figures


def _register_upload(context: PageContext, upload: ArrayUpload) -> tuple[Array, Array]:
    """Return the uploaded tensor, and its first image as (H, W, C)."""
    return (
        context.register_private_value(upload.array, upload.content_key),
        context.register_private_value(to_hwc_batch(upload.array)[0], f"{upload.content_key}[0]"),
    )


def _render_pipeline_comparison(
    context: PageContext,
    training_upload: ArrayUpload | None,
    serving_upload: ArrayUpload | None,
    example_name: str,
) -> None:
    if not (
        array_uploads.render_array_status(
            "training", training_upload, example_name, "training's side"
        )
        and training_upload
    ):
        return
    if not (serving_upload or array_uploads.has_upload_error("tensor")):
        st.info("Now add the other pipeline's tensor, in the upper box.")
    elif (
        array_uploads.render_array_status("tensor", serving_upload, example_name, "serving's side")
        and serving_upload
    ):
        training_tensor, training_pixels = _register_upload(context, training_upload)
        serving_tensor, serving_pixels = _register_upload(context, serving_upload)
        render_diagnosis(
            context.run_job(compare_inputs, training_tensor, serving_tensor), None, "photo"
        )
        figure_subject = f"{training_upload.name} and {serving_upload.name}"
        render_figure(
            "pipelines",
            replace(
                figures.build_pipeline_pair_figure(training_pixels, serving_pixels),
                subject=figure_subject,
            ),
        )


def render_preprocessing_tab(context: PageContext) -> None:
    model = context.model
    result_column, input_column = st.columns([3, 2], gap="medium")
    with input_column:
        example_name = settings.INPUT_EXAMPLE.render_selectbox(
            examples.list_pipeline_examples(model)
        )
        render_markdown(
            "**Check your own.** Upload a photo in the sidebar, and run your code on it:"
        )
        st.code('import numpy as np\ntensor = my_pipeline("photo.jpg")\nnp.save("out.npy", tensor)')
        upload = array_uploads.render_array_uploader("tensor", example_name)
        render_markdown(
            "**Or compare two pipelines.** Add the tensor that *training* made of the same photo. "
            "The one above is then judged against it, and not against the config."
        )
        training_upload = array_uploads.render_array_uploader("training", example_name)
    image_description = (
        f"the sample photo “{context.image.name}”"
        if context.image.is_sample
        else context.image.name
    )
    with result_column, catch_input_errors():
        if training_upload or array_uploads.has_upload_error("training"):
            return _render_pipeline_comparison(context, training_upload, upload, example_name)
        if not array_uploads.render_array_status("tensor", upload, example_name, image_description):
            return
        if upload:
            tensor, pixels = _register_upload(context, upload)
        else:
            tensor = pixels = context.run_job(
                source_images.build_example_tensor, model, context.registered_image, example_name
            )
        diagnosis = context.run_job(
            source_images.check_input_tensor, model, context.registered_image, tensor
        )
        render_diagnosis(diagnosis, None if upload else example_name, "photo")
        resized_context = array_uploads.resize_context_to_input(pixels, context)
        answer = resized_context.run_job(Model.answer, model, pixels) if resized_context else None
        figure = figures.build_pipeline_figure(
            model, context.prepared_image, context.answer, pixels, answer
        )
        render_figure(
            "pipeline", replace(figure, subject=describe_source(upload, example_name)), context
        )
