"""Layers against Keras' own, or against plain NumPy."""

import numpy as np
import pytest
from model_cases import batch_of, random_examples, small_model

from t2t_lite.layers import cross_entropy, initializers, randomness
from t2t_lite.layers.base import named_weights
from t2t_lite.models.networks.lstm import StackedLSTM
from t2t_lite.models.networks.neural_gpu import (
    Convolution,
    DiagonalConvGRU,
    convolved,
    in_two_rows,
    joined,
    with_bias_noise,
)
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import keras, tf


@pytest.mark.parametrize("chunk_size", [0, 4])
def test_the_loss_and_its_gradients_equal_those_of_one_hot_targets(chunk_size):
    rng = np.random.default_rng(0)
    states, table = (tf.constant(rng.normal(size=s), tf.float32) for s in [(2, 5, 6), (9, 6)])
    targets, weights = rng.integers(9, size=(2, 5)), np.float32(rng.random((2, 5)) < 0.7)
    smoothed = np.where(np.eye(9)[targets] > 0, 0.9, 0.1 / 8).astype(np.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([states, table])
        ours = 3 * cross_entropy.from_states(states, table, targets, weights, 0.1, chunk_size)
        log_probs = tf.nn.log_softmax(tf.einsum("bld,vd->blv", states, table))
        plain = 3 * tf.reduce_sum(weights[..., None] * smoothed * (np.log(smoothed) - log_probs))
    assert float(ours) == pytest.approx(float(plain), rel=1e-5)
    for source in (states, table):
        np.testing.assert_allclose(
            tape.gradient(ours, source), tape.gradient(plain, source), atol=1e-4
        )


def test_dropout_keeps_its_share_with_no_pattern():
    with randomness.seeded(tf.constant([0, 0])):
        first, second = (randomness.dropout(tf.ones([8, 64, 512]), 0.25).numpy() for _ in range(2))
    with randomness.seeded(tf.constant([0, 1])):
        next_step = randomness.dropout(tf.ones([8, 64, 512]), 0.25).numpy()
    assert set(np.unique(first)) == {0, np.float32(1 / 0.75)}
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, next_step, *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.008


def test_dropout_shares_a_draw_along_an_axis_and_is_off_outside_training():
    ones = tf.ones([4, 6, 32])
    with randomness.seeded(tf.constant([1, 2])):
        dropped = randomness.dropout(ones, 0.5, [1]).numpy()
    assert (dropped == dropped[:, :1]).all() and (dropped != dropped[:1]).any()
    assert randomness.dropout(ones, 0.5) is ones


@pytest.mark.parametrize(
    ("scheme", "peer"),
    [
        ("orthogonal", keras.initializers.Orthogonal(1.5)),
        ("uniform", keras.initializers.RandomUniform(-0.15, 0.15)),
        ("normal_unit_scaling", keras.initializers.VarianceScaling(1.5, "fan_avg")),
        ("uniform_unit_scaling", keras.initializers.VarianceScaling(1.5, "fan_avg", "uniform")),
        ("xavier", keras.initializers.GlorotUniform()),
    ],
)
def test_initializers_have_the_spread_of_keras(scheme, peer):
    with initializers.drawing_from(0, scheme, 1.5):
        ours = initializers.kernel(3, 1, 100, 200)
    assert ours.std() == pytest.approx(np.std(peer((3, 1, 100, 200))), rel=0.02)


def test_the_lstm_equals_keras():
    ours, peer = StackedLSTM(3, 4, depth=1, dropout=0.0), keras.layers.LSTM(4)
    x = tf.constant(np.random.default_rng(0).normal(size=(2, 5, 3)), tf.float32)
    peer.build(x.shape)
    kernel = ours.cells[0].kernel.numpy()
    peer.set_weights([kernel[:3], kernel[3:], np.repeat([0, 1, 0, 0], 4)])
    states = ours.zero_states(2, tf.float32)
    for step in range(5):
        states = ours(x[:, step], states)
    np.testing.assert_allclose(states[0][1], peer(x), atol=1e-5)


def test_truncation_stops_the_gradient_between_spans_and_keeps_the_loss():
    def reach(span):
        model = small_model("lstm_language_model", {"truncate_backprop_steps": span})
        x = tf.ones([1, 6, 16])
        with tf.GradientTape() as tape:
            tape.watch(x)
            last = model.body({"targets": x})[:, -1]
        return last.numpy(), np.abs(tape.gradient(last, x)[0]).any(-1).tolist()

    (whole, reached), (cut, cut_reached) = reach(0), reach(4)
    assert reached == [True] * 6 and cut_reached == [False] * 4 + [True] * 2
    np.testing.assert_array_equal(whole, cut)


@pytest.mark.parametrize(("width", "size"), [(3, 8), (4, 96), (3, 96)])
def test_the_neural_gpus_convolutions_are_tensorflows(width, size):
    parts = [Convolution(HParams(kernel_height=width, hidden_size=size), bias) for bias in (1, -2)]
    x = tf.random.stateless_normal([2, 6, size], [1, 2])
    for found, part in zip(convolved(x, joined(tf.float32, *parts)), parts, strict=True):
        expected = tf.nn.conv1d(x, part.kernel[:, 0], 1, "SAME") + part.bias
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("size", [8, 96])
def test_bias_noise_differs_between_examples_but_not_between_positions(size):
    kernels = joined(tf.float32, Convolution(HParams(kernel_height=3, hidden_size=size), 1.0))
    x = tf.random.stateless_normal([200, 6, size], [1, 2])
    with randomness.seeded(tf.constant([1, 0])):
        [noisy] = convolved(x, with_bias_noise(kernels, 200, 0.3))
    added = (noisy - convolved(x, kernels)[0]).numpy()
    np.testing.assert_allclose(added, np.repeat(added[:, :1], 6, 1), atol=1e-4)
    assert added.mean() == pytest.approx(0, abs=0.03)
    assert added.std(0).mean() == pytest.approx(0.3, abs=0.02)


def test_open_diagonal_gates_move_a_third_of_the_state_each_way():
    cell = DiagonalConvGRU(HParams(kernel_height=3, hidden_size=3, dropout=0.0))
    cell.gate.kernel.assign(tf.zeros_like(cell.gate.kernel))
    cell.gate.bias.assign(tf.ones(3))
    kernels = joined(tf.float32, cell.reset, cell.gate), joined(tf.float32, cell.candidate)
    moved, _ = cell.step(tf.constant([[[0.0] * 3, [1.0] * 3, [0.0] * 3]]), *kernels)
    np.testing.assert_allclose(moved[0], [[0, 0, 1], [1, 0, 0], [0, 1, 0]], atol=1e-6)


def saturated_neural_gpu(**overrides):
    model = small_model("diagonal_neural_gpu", overrides)
    for cell in model.cells:
        for convolution, bias in [(cell.reset, 2.9), (cell.gate, -1.9), (cell.candidate, 0.5)]:
            convolution.kernel.assign(tf.zeros_like(convolution.kernel))
            convolution.bias.assign(tf.fill([12], bias))
    return model


def test_the_saturation_cost_is_the_mean_excess_of_the_gates_inputs():
    model = saturated_neural_gpu()
    total, weight = model.compute_losses(batch_of(random_examples(model)), False)["saturation"]
    assert float(total / weight) == pytest.approx(0.1 * (2 + 1 + 0) / 3, rel=1e-5)


def test_spare_steps_are_taken_at_random_and_only_in_training():
    model = saturated_neural_gpu(spare_steps=2)
    batch = batch_of(random_examples(model, [(3, 2)]))

    def steps(training, seed):
        total, _ = model.compute_losses(batch, training, tf.constant([seed, 0]))["saturation"]
        return round(float(total) / (0.1 * 3))  # Each step costs 0.1 at each of three positions.

    assert {steps(False, seed) for seed in range(3)} == {3}
    assert {steps(True, seed) for seed in range(12)} == {3, 4, 5}


@pytest.mark.parametrize(("per_symbol", "steps"), [(0.5, 2), (1.75, 6), (3.0, 9)])
def test_steps_per_symbol_sets_the_steps_and_rounds_them_up(per_symbol, steps):
    model = saturated_neural_gpu(steps_per_symbol=per_symbol)
    total, _ = model.compute_losses(batch_of(random_examples(model, [(3, 2)])), False)["saturation"]
    assert float(total) == pytest.approx(0.1 * 3 * steps, rel=1e-5)


def test_bias_noise_acts_only_in_training():
    plain, noisy = saturated_neural_gpu(), saturated_neural_gpu(bias_noise=0.3)
    batch = batch_of(random_examples(plain))

    def cost(model, training):
        return float(model.compute_losses(batch, training, tf.constant([1, 0]))["saturation"][0])

    assert cost(noisy, False) == cost(plain, False)
    assert cost(noisy, True) != pytest.approx(cost(plain, True), rel=1e-4)


def test_two_rows_put_each_digit_of_the_second_operand_under_the_first():
    ids = tf.constant([[2, 3, 4, 3, 2, 1], [3, 4, 2, 4, 1, 0], [2, 3, 1, 0, 0, 0]])
    rows = in_two_rows(tf.cast(tf.stack([ids, ids], -1), tf.float32), ids, separator=4).numpy()
    assert rows[..., 0].tolist() == [[2, 3, 4, 0, 0, 0], [3, 4, 0, 0, 0, 0], [2, 3, 1, 0, 0, 0]]
    assert rows[..., 1].tolist() == [[3, 2, 1, 0, 0, 0], [2, 4, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]]


def test_weights_of_keras_layers_get_the_same_names_each_time():
    def names():
        owner = keras.layers.Layer()
        owner.stack = keras.Sequential([keras.layers.Dense(2), keras.layers.LayerNormalization()])
        owner.last = keras.layers.Dense(1)
        owner.last(owner.stack(tf.ones([1, 3])))
        assert len(named_weights(owner)) == len(owner.weights)
        return list(named_weights(owner))

    assert names() == names()
    assert "last/kernel" in names()
