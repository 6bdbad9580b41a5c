import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import vitcore
from tests.model_variants import CLASSIFIER_NAMES, VARIANT_NAMES, build_variant
from vitcore.analysis import hidden_states
from vitcore.analysis.evidence import compute_evidence
from vitcore.model import sharding
from vitcore.model.forward import forward
from vitcore.model.run import forward_sharded
from vitcore.model.taps import make_recording_tap


@pytest.fixture(autouse=True)
def shard_small_models(monkeypatch):
    monkeypatch.setattr(sharding, "MIN_SHARD_TOKEN_COUNT", 1)
    monkeypatch.setattr(sharding, "MIN_SHARD_MAC_COUNT", 1)
    with threadpool_limits(3, user_api="blas"):
        yield


def build_case(variant_name, batch_shape=()):
    model = build_variant(variant_name)
    shape = (*batch_shape, 3 * model.patch_size, 4 * model.patch_size, model.channel_count)
    return model, np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("core_count", [1, 3, 64])
@pytest.mark.parametrize("variant_name", VARIANT_NAMES)
def test_forward_sharded_any_core_count_matches_every_step(monkeypatch, variant_name, core_count):
    monkeypatch.setattr(sharding, "count_cores", lambda: core_count)
    model, pixels = build_case(variant_name, batch_shape=(2,))
    expected_steps, actual_steps = {}, {}
    expected = forward(pixels, model.weights, make_recording_tap(expected_steps, "*"))
    forward_sharded(pixels, model.weights, make_recording_tap(actual_steps, "*"), ["*"])
    assert list(actual_steps) == list(expected_steps)
    for step_name, activation in expected_steps.items():
        np.testing.assert_allclose(actual_steps[step_name], activation, atol=5e-5)
    np.testing.assert_allclose(model.answer(pixels).embedding, expected.embedding, atol=5e-5)


def test_run_without_tap_traces_same_steps_as_with_tap():
    model, pixels = build_case("rotary")
    assert model.run(pixels).trace == model.run(pixels, tap=lambda name, axes, value: value).trace


def test_run_tap_that_drops_tokens_continues_with_fewer():
    model, pixels = build_case("distilled")
    run = model.run(pixels, tap={"1.mlp.sum": lambda tokens: tokens[:5]})
    assert run.tokens.shape == (5, model.width)


@pytest.mark.parametrize("step_name", ["1.attention.key", "1.mlp.gelu", "2.mlp.sum"])
def test_forward_sharded_tap_error_propagates_after_threads_end(step_name):
    def raise_error(name, activation):
        if name == step_name:
            raise KeyboardInterrupt
        return activation

    model, pixels = build_case("rotary")
    initial_threads, initial_info = set(threading.enumerate()), threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        forward_sharded(pixels, model.weights, raise_error, [step_name])
    assert set(threading.enumerate()) <= initial_threads and threadpool_info() == initial_info


def test_answer_concurrent_calls_keep_results_and_blas_threads():
    model, batch = build_case("rotary", batch_shape=(24,))
    initial_info = threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        logits = [answer.logits for answer in pool.map(model.answer, batch)]
    np.testing.assert_allclose(logits, forward(batch, model.weights).logits, atol=5e-5)
    assert threadpool_info() == initial_info


@pytest.mark.parametrize("variant_name", CLASSIFIER_NAMES)
def test_explain_recorded_blocks_match_recomputed_blocks(monkeypatch, variant_name):
    model, pixels = build_case(variant_name)
    expected = vitcore.explain(model, pixels, 1)
    for block_count in (0, 1):
        block_bytes = hidden_states.count_block_bytes(model, model.get_grid(pixels).token_count)
        monkeypatch.setattr(hidden_states, "MAX_RECORDED_BYTES", block_count * block_bytes)
        states = hidden_states.compute_hidden_states(model, pixels)
        assert sum(map(bool, states.recorded_steps)) == block_count
        np.testing.assert_allclose(compute_evidence(model, states, 1), expected, atol=1e-3)
