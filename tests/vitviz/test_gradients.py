"""The claims in the text of the gradient figure."""

import numpy as np
import pytest

from vitcore import WIRINGS, gradient_sizes
from vitcore.analysis.design import Design
from vitcore.model.forward import embed, encode
from vitcore.model.taps import make_edit_tap
from vitviz.figures.gradients import build_gradient_figure


def test_gradient_figure_default_stack_leads_with_best_design_and_queries():
    figure = build_gradient_figure({wiring: gradient_sizes(wiring) for wiring in WIRINGS})
    headline, query_chart, _, _, output_paragraph = figure.leaf_panels
    assert "Pre-norm, residuals" in headline.title and "queries" in query_chart.title
    assert "“Pre-norm, no residuals” has the largest" in output_paragraph.caption


@pytest.mark.parametrize(
    "wiring, depth, has_equal_tokens",
    [
        ("pre-norm, residuals", 32, False),
        ("post-norm, residuals", 5, False),
        ("post-norm, residuals", 32, True),
        ("pre-norm, no residuals", 5, True),
    ],
)
def test_untrained_stack_without_pre_norm_residuals_has_equal_tokens(
    wiring, depth, has_equal_tokens
):
    weights = Design(64, depth, 4, patch=8, image=(32, 32), classes=10).init_weights(0)
    pixels = np.random.default_rng(0).standard_normal((32, 32, 3))
    tap = make_edit_tap(WIRINGS[wiring])
    tokens = encode(embed(pixels, weights, tap), weights.blocks, tap)
    assert (tokens.std(axis=0).max() < 0.01) == has_equal_tokens
