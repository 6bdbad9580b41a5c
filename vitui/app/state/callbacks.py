"""Button callbacks that modify settings.

Streamlit retains a callback for the whole session. A callback defined in a page would retain the
page's globals outside the memory budget, so callbacks are defined here.
"""

from vitcore.analysis.jigsaw import find_next_seed
from vitui.app.state import settings


def shuffle_pieces(piece_count: int) -> None:
    current_seed = settings.SHUFFLE_SEED.value % settings.SHUFFLE_SEED.max_value
    settings.SHUFFLE_SEED.set_value(find_next_seed(piece_count, current_seed))
    settings.PIECE_SWAPS.reset_value()


def reset_shuffle() -> None:
    settings.SHUFFLE_SEED.set_value(0)
    settings.PIECE_SWAPS.reset_value()


def select_labels(label_source: str, model_name: str = "") -> None:
    settings.LABEL_SOURCE.set_value(label_source)
    if model_name:
        settings.MODEL.set_value(model_name)


def clear_gallery_filter() -> None:
    for setting in (settings.TRUE_CLASS, settings.PREDICTED_CLASS, settings.GALLERY_PAGE):
        setting.reset_value()
