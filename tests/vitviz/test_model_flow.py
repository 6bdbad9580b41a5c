"""The flow panel of the overview figure, for each kind of model."""

from dataclasses import replace

import numpy as np
import pytest

import vitviz
from tests.model_variants import VARIANT_NAMES, build_variant
from vitcore import Design
from vitviz.prepared_image import prepare_image

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)


def build_flow(model, **options):
    return vitviz.overview(model, IMAGE, **options).panels[1]


@pytest.mark.parametrize("variant_name", VARIANT_NAMES)
def test_flow_with_variant_has_lanes_for_all_tokens_and_its_logits(variant_name):
    model = build_variant(variant_name)
    flow = build_flow(model)
    bounds = [*(lane.start_index for lane in flow.lanes), len(flow.tokens)]
    assert bounds[0] == 0 and len(flow.prefix_token_names) in bounds
    assert all(
        start <= lane.token_index < end for lane, start, end in zip(flow.lanes, bounds, bounds[1:])
    )
    if not model.labels:
        assert flow.logits is None and flow.flow_stages[-1].title == "5. Embedding"
        return
    answer = model.answer(prepare_image(model, IMAGE, None, False).pixels)
    assert np.allclose(flow.logits, np.sort(answer.logits)[::-1], atol=1e-4)
    assert [row.label for row in flow.rows] == [model.labels[index] for index, _ in answer.top(5)]


@pytest.mark.parametrize(
    "variant_name, expected_pooled, expected_mode",
    [
        ("rotary", "1000000000", "rotary"),
        ("rotary and table", "011111111", "added"),
        ("token mean", "111111111", "added"),
        ("attention pool", "11111111", "added"),
        ("student without positions", "1100000000", "none"),
    ],
)
def test_flow_with_variant_shows_its_pooling_and_positions(
    variant_name, expected_pooled, expected_mode
):
    flow = build_flow(build_variant(variant_name))
    assert "".join(str(int(lane.is_pooled)) for lane in flow.lanes) == expected_pooled
    assert flow.position_mode == expected_mode


@pytest.mark.parametrize("variant_name", ["rotary", "wide heads"])
def test_flow_with_positions_off_draws_zeros(variant_name):
    flow = build_flow(build_variant(variant_name), positions=False)
    assert flow.position_mode == "off" and not flow.positions.any()


def test_flow_with_many_classes_samples_logits_from_highest_to_lowest():
    weights = Design(32, 1, 2, 8, (32, 32), 300).init_weights(0)
    model = replace(build_variant("rotary"), weights=weights, labels=tuple(map(str, range(300))))
    flow, logits = (
        build_flow(model),
        model.answer(prepare_image(model, IMAGE, None, False).pixels).logits,
    )
    assert len(flow.logits) < flow.logit_count == 300
    assert np.allclose(flow.logits[[0, -1]], [logits.max(), logits.min()], atol=1e-5)


def test_flow_with_sigmoid_under_half_does_not_present_class_as_label():
    model = build_variant("wide heads")
    head = replace(model.weights.head, bias=model.weights.head.bias - 50)
    weights = replace(model.weights, head=head, output="sigmoid")
    top_row = build_flow(replace(model, weights=weights)).rows[0]
    assert (top_row.text, top_row.tone) == ("no (<1%)", "quiet")
