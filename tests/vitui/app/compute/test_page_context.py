import numpy as np
import pytest

from vitcore import toy_image
from vitcore.analysis.evidence import explain, explain_class
from vitcore.analysis.hidden_states import compute_hidden_states
from vitcore.analysis.jigsaw import make_piece_order
from vitui.app.compute.page_context import PageContext
from vitui.server import models, source_images
from vitui.server.sessions import Session


def test_run_job_keyword_argument_raises_type_error():
    context = PageContext(
        models.get_model_loader("toy"), source_images.load_sample("gradient"), session=Session()
    )
    with pytest.raises(TypeError, match="unexpected keyword argument 'seed'"):
        context.run_job(make_piece_order, 16, seed=1)


def test_defer_call_second_class_reuses_hidden_states():
    context = PageContext(
        models.get_model_loader("toy"), source_images.load_sample("gradient"), session=Session()
    )
    model, pixels = context.model, context.register_private_value(toy_image(), "toy")
    get_states = context.defer_call(compute_hidden_states, model, pixels)
    for class_index in (1, 2):
        evidence_map = explain_class(model, get_states, class_index, None)
        assert np.allclose(evidence_map, explain(model, pixels, class_index))
    assert context.session.result_cache.bytes_by_kind.keys() == {"intermediate"}
    assert context.get_cached_result(compute_hidden_states, model, pixels) is get_states()
