"""Each model of pictures learns a toy task through the shared trainer, then decodes."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image

import t2t_lite
from t2t_lite.data_generators.generation import generate
from t2t_lite.data_generators.gym_env_problem import GymEnvProblem
from t2t_lite.models.base import create_model
from t2t_lite.runs import weights
from t2t_lite.utils import registry
from t2t_lite.utils.features import FeatureSpec, ModalityType, TaskSpec
from t2t_lite.utils.hparams_lib import create_hparams
from t2t_lite.utils.tf_import import tf

QUICK = "batch_size=16,optimizer=adam,learning_rate_schedule=constant,learning_rate_constant=0.01"
CLASSIFIERS = {
    "basic_fc_relu": ("basic_fc_small", "hidden_size=32"),
    "resnet": ("resnet_tiny", "filter_sizes=[8,8,8,8]"),
    "shake_shake": ("shake_shake_quick", "hidden_size=16,num_hidden_layers=8"),
}
MODELS = {*CLASSIFIERS, "pix2pix", "next_frame_basic_deterministic"}


def bar(seed, upright):
    pixels = np.random.default_rng(seed).integers(0, 60, (8, 8, 3), np.uint8)
    pixels[2 + seed % 4] = 255
    return pixels.transpose(1, 0, 2) if upright else pixels


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    for label in ("flat", "upright"):
        (folder / "photos" / label).mkdir(parents=True)
        for seed in range(40):
            Image.fromarray(bar(seed, label == "upright")).save(
                folder / f"photos/{label}/{seed}.png"
            )
    generate(
        "classify_images", folder, options={"train_folder": folder / "photos", "image_size": 10}
    )
    return folder


def train_classifier(run, data, model, **settings):
    hparams_set, sizes = CLASSIFIERS[model]
    names = {"problem": "classify_images", "model": model, "hparams_set": hparams_set}
    return t2t_lite.train(run, **names, hparams=f"{QUICK},{sizes}", data_dir=data, **settings)


@pytest.mark.slow
def test_classifiers_learn_then_label_in_a_new_process(bars, tmp_path, run_command):
    for model in CLASSIFIERS:
        train_classifier(tmp_path / model, bars, model, train_steps=70, schedule="train")
    code = (
        "import json, sys, t2t_lite\n"
        "print(json.dumps([t2t_lite.load(r).predict(sys.argv[1].split()) for r in sys.argv[2:]]))"
    )
    paths = f"{bars}/photos/flat/1.png {bars}/photos/upright/2.png"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, paths, *(tmp_path / m for m in CLASSIFIERS)]
    )
    assert json.loads(printed) == [["flat", "upright"]] * 3

    run = tmp_path / "resnet"
    assert t2t_lite.load(run).predict(np.kron(bar(99, True)[..., 0], np.ones((3, 3)))) == "upright"
    outcome = run_command(
        "t2t-decoder", f"--output_dir={run}", f"--decode_from_file={bars}/photos/flat"
    )
    rows = [line.split("\t") for line in outcome.stdout.splitlines()]
    assert len(rows) == 40 and {row[1] for row in rows} == {"flat"}
    assert all(float(row[2]) + float(row[4]) == pytest.approx(1, abs=1e-3) for row in rows)
    run_command("t2t-decoder", f"--output_dir={run}", f"--decode_to_file={tmp_path}/dev.jsonl")
    decoded = [json.loads(line) for line in (tmp_path / "dev.jsonl").read_text().splitlines()]
    assert len(decoded) == 4 and all(d["outputs"][0]["label"] == d["target"] for d in decoded)
    outcome = run_command(
        "t2t-inspect",
        "--problem=classify_images",
        f"--data_dir={bars}",
        f"--plot={tmp_path}/grid.png",
    )
    assert "24 examples" in outcome.stdout and Image.open(tmp_path / "grid.png").width == 900
    results = [t2t_lite.evaluate(run, hparams=f"batch_size={size}")["loss"] for size in (1, 3)]
    assert results[0] == pytest.approx(results[1], abs=1e-5)


@pytest.mark.slow
def test_a_resumed_run_repeats_its_augmentation_and_running_averages(bars, tmp_path):
    for name, stops in (("whole", [9]), ("resumed", [6, 9])):
        for steps in stops:
            train_classifier(tmp_path / name, bars, "resnet", train_steps=steps, schedule="train")
    whole, resumed = (weights.read_checkpoint(tmp_path / n).arrays for n in ("whole", "resumed"))
    names = [name for name in whole if name.startswith("model/")]
    assert any(name.endswith("variance") for name in names)
    assert all((whole[name] == resumed[name]).all() for name in names)


@pytest.mark.slow
def test_batch_normalization_trains_on_two_devices(bars, tmp_path, run_process):
    names = "--problem=classify_images", "--model=resnet", "--hparams_set=resnet_tiny"
    folders = f"--data_dir={bars}", f"--output_dir={tmp_path}"
    outcome = run_process(
        "t2t-trainer",
        *names,
        *folders,
        "--hparams=layer_sizes=[1]",
        "--worker_gpu=2",
        "--train_steps=2",
    )
    assert outcome.status == 0, outcome.stderr
    rows = map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())
    [on_two] = (row["loss"] for row in rows if row["split"] == "eval")
    assert t2t_lite.evaluate(tmp_path)["loss"] == pytest.approx(on_two, abs=1e-5)


def image_spec(targets):
    return TaskSpec(
        {"inputs": FeatureSpec(ModalityType.IMAGE, 256, (16, 16, 3)), "targets": targets}
    )


def test_resnet_50_has_about_the_papers_weights():
    spec = image_spec(FeatureSpec(ModalityType.CLASS_LABEL, 1000, (1,)))
    model = create_model("resnet", create_hparams("resnet_50", "initializer=xavier"), spec)
    assert sum(np.prod(w.shape) for w in model.trainable_weights) == 25_557_032


def test_each_of_pix2pixs_losses_trains_only_its_own_network():
    spec = image_spec(FeatureSpec(ModalityType.IMAGE, 256, (16, 16, 3)))
    model = create_model("pix2pix", create_hparams("pix2pix_small", "hidden_size=4"), spec)
    variables = {name: weight.value for name, weight in model.named_weights().items()}
    pair = np.random.default_rng(0).integers(0, 256, (2, 1, 16, 16, 3), np.int32)
    with tf.GradientTape(persistent=True) as tape:
        losses = model.compute_losses(
            {"inputs": tf.constant(pair[0]), "targets": tf.constant(pair[1])}, True
        )
    for loss, network in {
        "l1": "generator",
        "adversarial": "generator",
        "discriminator": "discriminator",
    }.items():
        gradients = tape.gradient(losses[loss][0], variables)
        assert {name.split("/")[0] for name, g in gradients.items() if g is not None} == {network}


@pytest.mark.slow
def test_pix2pix_learns_and_writes_a_page(bars, tmp_path, run_command):
    (tmp_path / "negatives").mkdir()
    for seed in range(40):
        Image.fromarray(255 - bar(seed, False)).save(tmp_path / f"negatives/{seed}.png")
    folders = {"train_inputs": bars / "photos/flat", "train_targets": tmp_path / "negatives"}
    generate("img2img_files", tmp_path, options={**folders, "image_size": 8})
    names = {"problem": "img2img_files", "model": "pix2pix", "hparams_set": "pix2pix_small"}
    result = t2t_lite.train(
        tmp_path / "run", **names, hparams=QUICK, data_dir=tmp_path, train_steps=120
    )
    assert result.metrics["eval"]["pixel_error"] < 22
    made = t2t_lite.load(tmp_path / "run").predict(bar(77, False))
    assert made.dtype == np.uint8 and np.abs(made - (255.0 - bar(77, False))).mean() < 22

    decode = "t2t-decoder", f"--output_dir={tmp_path / 'run'}"
    run_command(*decode, f"--decode_to_file={tmp_path / 'dev'}", "--decode_hparams=num_samples=1")
    assert {path.name for path in (tmp_path / "dev").iterdir()} == {
        "index.html",
        *(f"00001.{role}.png" for role in ("input", "output", "target")),
    }
    Image.fromarray(made).save(tmp_path / "<b>.png")
    run_command(
        *decode,
        f"--decode_from_file={tmp_path / '<b>.png'}",
        f"--decode_to_file={tmp_path / 'own'}",
    )
    assert "&lt;b&gt;.png" in (tmp_path / "own/index.html").read_text()


class Lamp(gymnasium.Env):
    """Action 1 moves a dot one pixel to the right, and is rewarded."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 255, (6, 6, 3), np.uint8)

    def reset(self, seed=None, options=None):
        self.frame = np.zeros((6, 6, 3), np.uint8)
        self.frame[2, 0] = 200, 100, 50
        return self.frame, {}

    def step(self, action):
        self.frame = np.roll(self.frame, action, 1)
        return self.frame, float(action), False, False, {}


@pytest.mark.slow
def test_the_world_model_learns_what_actions_do(tmp_path, run_command):
    registry.register_problem(type("Dot", (GymEnvProblem,), {"make_env": lambda self: Lamp()}))
    generate("dot", tmp_path, options={"env_problem_max_env_steps": 400})
    model = "next_frame_basic_deterministic"
    names = {"problem": "dot", "model": model, "hparams_set": model}
    sizes = (
        "hidden_size=16,num_hidden_layers=1,video_num_input_frames=2,learning_rate_constant=0.01"
    )
    result = t2t_lite.train(
        tmp_path / "run", **names, hparams=sizes, data_dir=tmp_path, train_steps=400
    )
    measured = result.metrics["eval"]
    assert measured["pixel_error"] < 0.1 * measured["last_frame_pixel_error"]
    env = Lamp()
    start = env.reset()[0]
    frames, rewards = t2t_lite.load(tmp_path / "run").predict([start, start], [0, 1, 0, 1])
    assert (frames == [env.step(action)[0] for action in (1, 0, 1)]).all() and rewards == [2, 1, 2]

    run_command("t2t-decoder", f"--output_dir={tmp_path / 'run'}", f"--decode_to_file={tmp_path}")
    run_command(
        "t2t-inspect",
        "--problem=dot",
        f"--data_dir={tmp_path}",
        f"--plot={tmp_path / 'episode.gif'}",
    )
    assert Image.open(tmp_path / "rollout-3.gif").size == (28, 12)
    assert Image.open(tmp_path / "episode.gif").n_frames > 9
