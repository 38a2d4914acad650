"""What must hold for every model, whatever its weights."""

import numpy as np
import pytest
from model_cases import (
    CASES,
    CHANGES_AS_THE_OUTPUT_GROWS,
    WITHOUT_CACHE,
    batch_of,
    packed_row,
    random_examples,
    slow_except,
    small_model,
)

from t2t_lite.inference.engine import Engine
from t2t_lite.inference.options import DecodeOptions
from t2t_lite.layers import sequences
from t2t_lite.utils.tf_import import tf

pytestmark = pytest.mark.usefixtures("unoptimized_graphs")
QUICK = "language_model", "ut_skip", "neural_gpu", "lstm_language_model"
SEEDED = {"training": True, "seed": tf.constant([3, 4])}


@pytest.fixture(scope="module", params=slow_except(CASES, *QUICK))
def case(request):
    return request.param


@pytest.fixture(scope="module")
def model(case):
    return small_model(case)


def tensors(batch):
    return {name: tf.constant(value) for name, value in batch.items()}


def losses(model, batch, **options):
    found = model.compute_losses(tensors(batch), **{"training": False, **options})
    return {name: np.array([total, weight]) for name, (total, weight) in found.items()}


def log_probs(model, examples):
    """Of each example's targets, from one pass with no graph."""
    rows = tf.nn.log_softmax(model.logits(tensors(batch_of(examples)))).numpy()
    targets = [example["targets"] for example in examples]
    return [row[np.arange(len(ids)), ids] for row, ids in zip(rows, targets, strict=True)]


def test_padding_and_packing_change_no_result(model):
    examples = random_examples(model)
    batch = batch_of(examples, extra_length=2, extra_rows=1, classifies=model.head.positions == 1)
    together = model.logits(tensors(batch)).numpy()
    assert np.isfinite(together).all()
    alone = [losses(model, batch_of([example])) for example in examples]
    for row, example in zip(together, examples, strict=False):
        expected = model.logits(tensors(batch_of([example])))[0]
        np.testing.assert_allclose(row[: len(example["targets"])], expected, atol=2e-5)
    for whole in [batch] + [packed_row(examples)] * model.supports_packing:
        for name, pair in losses(model, whole).items():
            np.testing.assert_allclose(pair, sum(each[name] for each in alone), rtol=1e-5)


def test_every_weight_gets_a_finite_gradient_in_a_graph(model):
    batch = batch_of(random_examples(model), extra_rows=1)
    signature = {name: tf.TensorSpec([None] * a.ndim, a.dtype) for name, a in batch.items()}

    @tf.function(input_signature=[signature], autograph=False)
    def gradients(batch):
        with tf.GradientTape() as tape:
            found = model.compute_losses(batch, training=True, seed=tf.constant([1, 2]))
            total = sum(total / weight for total, weight in found.values())
        return tape.gradient(total, {n: w.value for n, w in model.named_weights().items()})

    assert len(model.named_weights()) == len(model.weights)
    for name, gradient in gradients(batch).items():
        assert gradient is not None, name
        assert np.isfinite(tf.convert_to_tensor(gradient)).all(), name


def test_it_starts_decoding_with_a_cache_unless_listed(case, model):
    _, cache = model.start_decoding(tf.constant([[5, 1]]) if model.spec.has_inputs else None, 1)
    assert bool(tf.nest.flatten(cache)) == (case not in WITHOUT_CACHE)


def test_a_cache_changes_no_decode_and_beam_scores_are_log_probabilities(case, model):
    name = "inputs" if model.spec.has_inputs else "targets"
    sources = [
        example[name][: None if model.spec.has_inputs else -1] for example in random_examples(model)
    ]
    engine = Engine(model)
    options = DecodeOptions(beam_size=3, n_best=2, alpha=0.0, extra_length=2)
    found = engine.search(sources, options)
    if case not in WITHOUT_CACHE:
        plain = engine.search(sources, options.updated(use_cache=False))
        for fast, slow in zip(sum(found, []), sum(plain, []), strict=True):
            assert fast[0] == slow[0]
            assert fast[1] == pytest.approx(slow[1], abs=1e-4)
    if case in CHANGES_AS_THE_OUTPUT_GROWS:
        return
    # An emitted 0 reads as padding in a batch.
    scored = [
        (source, ids, score)
        for source, outputs in zip(sources, found, strict=True)
        for ids, score in outputs
        if 0 not in ids or model.head.positions == 1
    ]
    examples = [
        {"inputs": source, "targets": ids} if model.spec.has_inputs else {"targets": source + ids}
        for source, ids, _ in scored
    ]
    for row, (_, ids, score) in zip(log_probs(model, examples), scored, strict=True):
        assert row[-len(ids) :].sum() == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("name", slow_except([*QUICK, "transformer", "encoder"], "language_model"))
def test_the_engine_scores_as_the_logits_do(name):
    model = small_model(name)
    examples = random_examples(model)
    sources, targets = ([each.get(side, []) for each in examples] for side in ("inputs", "targets"))
    found = Engine(model).log_probs(sources, targets)
    for row, expected in zip(found, log_probs(model, examples), strict=True):
        np.testing.assert_allclose(row, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["transformer", "language_model", "ut_act", "ut_sepconv", "lstm_luong"]
)
def test_later_targets_never_change_earlier_logits(name):
    model = small_model(name)
    batch = batch_of(random_examples(model, [(5, 7)]))
    before = model.logits(tensors(batch)).numpy()
    batch["targets"][0, 3:] = 2 + (batch["targets"][0, 3:] - 1) % 10
    after = model.logits(tensors(batch)).numpy()
    np.testing.assert_array_equal(before[:, :4], after[:, :4])
    assert not np.allclose(before[:, 4], after[:, 4])


@pytest.mark.parametrize("name", ["transformer", "neural_gpu", "lstm_bahdanau"])
def test_dropout_follows_the_seed_alone(name):
    model = small_model(name)
    batch = batch_of(random_examples(model))
    first, again, other = (
        losses(model, batch, training=True, seed=tf.constant([7, step]))["training"][0]
        for step in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("name", ["transformer", "ut_mixed"])
def test_a_position_offset_is_shared_by_both_stacks_and_only_in_training(name, monkeypatch):
    model = small_model(name, {"max_position_offset": 1000})
    batch = batch_of(random_examples(model))
    assert losses(model, batch)["training"][0] == losses(small_model(name), batch)["training"][0]
    starts, signal = [], sequences.timing_signal
    monkeypatch.setattr(
        sequences,
        "timing_signal",
        lambda positions, *rest: starts.append(positions[:, 0].numpy()) or signal(positions, *rest),
    )
    losses(model, batch, training=True, seed=tf.constant([1, 2]))
    assert len(starts) > 1 and (np.array(starts) == starts[0]).all()
    assert len(set(starts[0])) == 3 and starts[0].max() < 1000


@pytest.mark.parametrize("name", ["transformer", "ut_mixed"])
def test_a_position_stride_is_shared_by_both_stacks_and_only_in_training(name, monkeypatch):
    model = small_model(name, {"max_position_stride": 8.0})
    batch = batch_of(random_examples(model))
    assert losses(model, batch)["training"][0] == losses(small_model(name), batch)["training"][0]
    seen, signal = [], sequences.timing_signal
    monkeypatch.setattr(
        sequences,
        "timing_signal",
        lambda positions, *rest: seen.append(positions.numpy()) or signal(positions, *rest),
    )
    losses(model, batch, training=True, seed=tf.constant([1, 2]))
    strides = seen[0][:, 1]
    assert len(seen) > 1 and len(set(strides)) == 3 and (strides > 1).all() and (strides < 8).all()
    for positions in seen:
        np.testing.assert_allclose(positions, np.outer(strides, range(positions.shape[1])), 1e-6)


def gradients_of(model, batch):
    with tf.GradientTape() as tape:
        total, _ = model.compute_losses(tensors(batch), **SEEDED)["training"]
    found = tape.gradient(total, {name: w.value for name, w in model.named_weights().items()})
    return total.numpy(), {name: tf.convert_to_tensor(g).numpy() for name, g in found.items()}


@pytest.mark.parametrize("saving", [{"recompute_activations": True}, {"loss_chunk_size": 4}])
def test_saving_memory_changes_no_gradient(saving):
    plain, thrifty = small_model("transformer"), small_model("transformer", saving)
    batch = batch_of(random_examples(plain))
    (loss, expected), (other_loss, found) = gradients_of(plain, batch), gradients_of(thrifty, batch)
    assert other_loss == pytest.approx(loss, rel=1e-6)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    "name",
    slow_except(["transformer", "ut_act", "diagonal_neural_gpu", "lstm_bahdanau"], "transformer"),
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_near_float32(name, dtype):
    exact, half = small_model(name), small_model(name, {"activation_dtype": dtype})
    batch = batch_of(random_examples(exact), extra_rows=1)
    loss, gradients = gradients_of(half, batch)
    assert loss == pytest.approx(losses(exact, batch, **SEEDED)["training"][0], rel=0.03)
    assert all(g.dtype == np.float32 and np.isfinite(g).all() for g in gradients.values())
