"""Custom labels, implemented as a replacement head on the page's model."""

from contextlib import suppress

from vitcore import InputError
from vitcore.checkpoints.head_file import MAX_HEAD_MB, read_head
from vitcore.model.text import build_text_head, embed_text
from vitui.app.compute.page_context import PageContext
from vitui.app.features.example_heads import fit_head_to_examples, get_example_set
from vitui.app.state import settings
from vitui.app.state.error_box import render_error
from vitui.app.state.session_state import get_session_state
from vitui.app.uploads import file_uploads
from vitui.server import file_requests
from vitui.server.memory import MB
from vitui.server.upload_receiver import PARSED_BYTES_PER_FILE_BYTE

_CONTRAST_LABELS = ("something else", "anything")


def select_and_apply_labels(context: PageContext) -> PageContext:
    """Render the sidebar's label selector, and return `context` with the selected head."""
    default_label_source = (
        "your words" if context.base_model.text_model else settings.DEFAULT_LABELS
    )
    label_sources = [default_label_source, settings.SAMPLE_EXAMPLES]
    if file_uploads.get_upload_store().get_files("examples"):
        label_sources.append(settings.UPLOADED_EXAMPLES)
    if file_uploads.get_upload_store().get_files("head"):
        label_sources.append(settings.UPLOADED_HEAD)
    label_source = settings.LABEL_SOURCE.get_valid_option(label_sources)
    if label_source != default_label_source or len(label_sources) > 2:
        with get_session_state().model_options_container:
            settings.LABEL_SOURCE.render_selectbox(label_sources, filter_mode=None)
    try:
        return _apply_labels(context, label_source)
    except InputError as error:
        headline = "Your labels cannot be used, so these are the model's own."
        render_error(f"{headline} Choose another model or other labels in the sidebar.", error)
    return apply_default_labels(context)


def try_apply_labels(context: PageContext) -> PageContext:
    """Return `context` with the selected labels, or the default labels if they are incompatible."""
    with suppress(InputError):
        return _apply_labels(context, settings.LABEL_SOURCE.value)
    return apply_default_labels(context)


def _apply_labels(context: PageContext, label_source: str) -> PageContext:
    if label_source == settings.UPLOADED_HEAD:
        return _apply_uploaded_head(context)
    if label_source in (settings.SAMPLE_EXAMPLES, settings.UPLOADED_EXAMPLES):
        return fit_head_to_examples(context, get_example_set(label_source)).context
    return apply_default_labels(context)


def apply_default_labels(context: PageContext) -> PageContext:
    """Return `context`, with a head built from the text labels if its model has a text encoder."""
    if context.base_model.text_model is None:
        return context
    default_labels = settings.TEXT_LABELS.split_labels(settings.TEXT_LABELS.default)
    labels = validate_text_labels(context)[0] or default_labels
    for label in labels:
        if label not in default_labels:
            context.register_private_value(label, label)
    embeddings = context.run_jobs(embed_text, [(context.base_model, label) for label in labels])
    head = context.run_job(build_text_head, context.base_model, labels, *embeddings)
    return context.with_head(head)


def validate_text_labels(context: PageContext) -> tuple[tuple[str, ...], list[str]]:
    """Return the text labels that can be tokenized, and error messages for the rejected labels."""
    assert context.base_model.text_model
    labels, error_messages = [], []
    for label in settings.TEXT_LABELS.split_labels(settings.TEXT_LABELS.value):
        try:
            context.base_model.text_model.tokenize(label)
            labels.append(label)
        except InputError as error:
            error_messages.append(str(error))
    max_label_count = settings.TEXT_LABELS.MAX_LABELS
    if len(labels) > max_label_count:
        error_messages.append(f"Only the first {max_label_count} labels are used.")
    if len(labels) == 1 and context.base_model.text_model.weights.bias is None:
        labels.append(next(label for label in _CONTRAST_LABELS if label not in labels))
        error_messages.append(f"This model needs two labels to compare, so “{labels[1]}” is added.")
    return tuple(labels[:max_label_count]), error_messages


def _apply_uploaded_head(context: PageContext) -> PageContext:
    [entry] = file_uploads.get_upload_store().get_files("head").values()
    job_bytes = PARSED_BYTES_PER_FILE_BYTE * MAX_HEAD_MB * MB
    saved_head = file_requests.load_file(entry.value, read_head, job_bytes)
    saved_head.attach_to_model(context.base_model)  # raises if it was fitted to another model
    return context.with_head(context.register_private_value(saved_head.head, entry.value))
