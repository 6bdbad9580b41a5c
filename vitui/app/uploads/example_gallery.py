"""The thumbnails of the examples, by class. See `js/example_gallery.js`."""

import numpy as np
import streamlit as st

from vitui.app.compute.page_context import PageContext
from vitui.app.rendering.components import register_component
from vitui.app.state.session_state import get_session_state
from vitui.app.uploads import file_uploads
from vitui.server import example_jobs
from vitui.server.image_sets import ImageSet
from vitui.server.uploaded_sets import UploadedImageSet, format_upload_id
from vitviz.serialization import serialize_payload

_COMPONENT_KEY = "example gallery"


def render_example_gallery(context: PageContext, example_set: ImageSet) -> None:
    """Render every image of `example_set`. Uploaded images and classes get a remove button."""
    images = sorted(
        example_set.images,
        key=lambda image: (
            image.sample_label.class_name is None,
            (image.sample_label.class_name or "").casefold(),
            image.sample_label.split not in (None, example_set.training_split),
            image.name,
        ),
    )
    thumbnails = context.run_jobs(
        example_jobs.encode_thumbnail,
        [(context.register_dataset_image(image),) for image in images],
    )
    upload_ids = example_set.upload_ids if isinstance(example_set, UploadedImageSet) else {}
    examples_by_class: dict[str | None, list[dict[str, object]]] = {}
    for image, thumbnail in zip(images, thumbnails):
        examples_by_class.setdefault(image.sample_label.class_name, []).append(
            {
                "id": upload_ids.get(image.name, image.name),
                "name": image.name,
                "split": image.sample_label.split,
                "thumbnail": np.frombuffer(thumbnail, np.uint8),
            }
        )
    payload = {
        "classes": [{"name": name, "examples": items} for name, items in examples_by_class.items()],
        "is_editable": bool(upload_ids),
    }
    mount_component = register_component(
        "example_gallery", html='<div class="example-gallery"></div>', css=file_uploads.UPLOADS_CSS
    )
    mount_component(
        key=_COMPONENT_KEY, data=serialize_payload(payload), on_removed_ids_change=_apply_removals
    )
    # No callback fires for a message that was sent while the component was unmounted.
    if _apply_removals():
        st.rerun()


def _apply_removals() -> bool:
    """Remove the images whose IDs the browser sent, and their results. Return True if any."""
    removed_ids = st.session_state[_COMPONENT_KEY].get("removed_ids")
    entries = [
        entry
        for entry in file_uploads.get_upload_store().get_files("examples").values()
        if isinstance(removed_ids, list) and format_upload_id(entry) in removed_ids
    ]
    if not entries:
        return False
    file_uploads.remove_entries(entries)
    file_keys = {entry.value for entry in entries}

    def has_removed_image(key_parts: object) -> bool:
        if isinstance(key_parts, tuple):
            return any(map(has_removed_image, key_parts))
        return isinstance(key_parts, str) and key_parts in file_keys

    get_session_state().result_cache.remove_where(has_removed_image)
    return True
