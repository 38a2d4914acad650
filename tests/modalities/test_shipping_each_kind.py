"""Runs on pictures, numbers and frames are exported and served like runs on text."""

import base64
import io

import gymnasium
import numpy as np
import pytest
from PIL import Image
from shipping import exported_answer, in_base64, served

import t2t_lite
from t2t_lite.data_generators import text_problems
from t2t_lite.data_generators.generation import generate
from t2t_lite.data_generators.gym_env_problem import GymEnvProblem
from t2t_lite.readers.pictures import to_png
from t2t_lite.utils import registry

pytestmark = pytest.mark.slow
ENCODER = {"model": "transformer_encoder", "hparams_set": "transformer_tiny", "xla_compile": False}
SMALL = (
    "hidden_size=16,filter_size=16,num_hidden_layers=1,patch_size=4,layer_prepostprocess_dropout=0,"
    "learning_rate_schedule=constant,learning_rate_constant=0.01,"
)


def bar(seed, upright):
    pixels = np.random.default_rng(seed).integers(0, 60, (8, 8, 3), np.uint8)
    pixels[2 + seed % 4] = 255
    return pixels.transpose(1, 0, 2) if upright else pixels


def from_url(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for label in ("flat", "upright"):
        (folder / label).mkdir()
        for seed in range(40):
            (folder / f"{label}/{seed}.png").write_bytes(to_png(bar(seed, label == "upright")))
    return folder


def trained(folder, problem, hparams, steps, options=None, **names):
    generate(problem, folder / "data", options=options)
    return t2t_lite.train(
        folder / "run",
        problem=problem,
        **(names or ENCODER),
        hparams=hparams,
        data_dir=folder / "data",
        train_steps=steps,
    ).metrics["eval"]


@pytest.mark.parametrize("model", ["transformer_encoder", "resnet"])
def test_a_classifier_of_pictures(model, photos, tmp_path):
    options = {"train_folder": photos, "image_size": 8}
    if model == "resnet":
        names = {"model": model, "hparams_set": "resnet_tiny"}
        trained(tmp_path, "classify_images", "layer_sizes=[1]", 2, options, **names)
    else:
        measured = trained(tmp_path, "classify_images", SMALL + "batch_size=32", 100, options)
        assert measured["accuracy"] == 1
    wide = np.pad(bar(7, True), [(0, 0), (3, 3), (0, 0)])  # Its centre is cut out.
    files = [to_png(bar(99, False)), to_png(bar(98, True)), to_png(wide)]
    best = [found[0] for found in t2t_lite.load(tmp_path / "run").hypotheses(files)]
    records = [{"image/encoded": [file]} for file in files]
    answer = exported_answer(tmp_path / "run", tmp_path / "export", records)
    assert answer["outputs"].tolist() == [each.ids for each in best]
    assert answer["scores"] == pytest.approx([each.score for each in best], abs=1e-4)
    with served(tmp_path / "run") as post:
        urls = [f"data:image/png;base64,{in_base64(file)}" for file in files]
        assert post("/predict", inputs=urls).json()["outputs"] == [each.text for each in best]
        assert post("/predict", inputs=[in_base64(files[0][:40])]).status_code == 422


@pytest.mark.parametrize("model", ["transformer_encoder", "pix2pix"])
def test_a_picture_for_a_picture(model, photos, tmp_path):
    options = {"train_inputs": photos / "flat", "train_targets": photos / "flat", "image_size": 8}
    if model == "pix2pix":
        names = {"model": model, "hparams_set": "pix2pix_small"}
        trained(tmp_path, "img2img_files", "hidden_size=4", 1, options, **names)
    else:
        measured = trained(tmp_path, "img2img_files", SMALL + "batch_size=16", 60, options)
        pictures = np.array([bar(seed, False) for seed in range(40)], float)
        assert measured["pixel_error"] < 0.8 * np.abs(pictures - np.median(pictures, 0)).mean()
    file = to_png(bar(99, False))
    made = t2t_lite.load(tmp_path / "run").predict(file)
    answer = exported_answer(tmp_path / "run", tmp_path / "export", [{"image/encoded": [file]}])
    np.testing.assert_allclose(answer["outputs"][0], made, atol=1)
    with served(tmp_path / "run") as post:
        [url] = post("/predict", inputs=[in_base64(file)]).json()["outputs"]
        np.testing.assert_array_equal(from_url(url), made)
        assert post("/predict", inputs=[in_base64(file)], n_best=2).status_code == 422
        assert post("/score", inputs=[in_base64(file)], targets=[url]).status_code == 422


class CountLetters(text_problems.Text2RealProblem):
    vocab_type = text_problems.VocabType.CHARACTER
    is_generate_per_split = True
    dataset_splits = [{"split": "train", "shards": 1}, {"split": "eval", "shards": 1}]

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        return ({"inputs": "a" * n + "b" * (4 - n), "targets": [n / 2]} for n in [*range(5)] * 9)


def test_a_number_for_a_text(tmp_path, run_command):
    registry.register_problem(CountLetters)
    measured = trained(tmp_path, "count_letters", SMALL, 80)
    texts = ["a" * n + "b" * (4 - n) for n in range(5)]
    made = np.ravel(t2t_lite.load(tmp_path / "run").predict(texts))
    assert measured["rmse"] == pytest.approx(np.sqrt(np.mean((made - np.arange(5) / 2) ** 2)), 1e-3)
    assert measured["pearson"] == pytest.approx(np.corrcoef(made, range(5))[0, 1], 1e-4)
    assert measured["rmse"] < 0.2
    (tmp_path / "in").write_text("bbbb\n\naaaa\n")
    paths = f"--decode_from_file={tmp_path / 'in'}", f"--decode_to_file={tmp_path / 'out'}"
    run_command("t2t-decoder", f"--output_dir={tmp_path / 'run'}", *paths)
    first, blank, last = (tmp_path / "out").read_text().splitlines()
    assert not blank and [float(first), float(last)] == pytest.approx(made[[0, 4]], abs=1e-4)
    answer = exported_answer(tmp_path / "run", tmp_path / "export", [{"inputs": [99] * 4 + [1]}])
    assert answer["outputs"][0] == pytest.approx([made[4]], abs=1e-4)


class Lamp(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def reset(self, seed=None, options=None):
        return bar(0, False), {}

    def step(self, action):
        return bar(0, action), float(action), False, False, {}


def test_a_world_model(tmp_path):
    registry.register_problem(type("Lamps", (GymEnvProblem,), {"make_env": lambda self: Lamp()}))
    names = dict.fromkeys(["model", "hparams_set"], "next_frame_basic_deterministic")
    sizes = "hidden_size=4,num_hidden_layers=1,video_num_input_frames=2"
    trained(tmp_path, "lamps", sizes, 1, {"env_problem_max_env_steps": 200}, **names)
    seen = [bar(0, False), bar(0, True)]
    frames, rewards = t2t_lite.load(tmp_path / "run").predict(frames=seen, actions=[1, 0, 1])
    record = {"inputs": np.ravel(seen).tolist(), "input_action": [1, 0]}
    answer = exported_answer(tmp_path / "run", tmp_path / "export", [record])
    assert (answer["outputs"][0] == frames[:1]).all() and answer["reward"] == rewards[:1]
    with served(tmp_path / "run") as post:
        item = {"frames": [in_base64(to_png(frame)) for frame in seen], "actions": [1, 0, 1]}
        [url] = post("/predict", inputs=[item]).json()["outputs"]
        assert from_url(url).size == (8, 8)
        for bad in (item | {"actions": [1, 7]}, item | {"actions": [1]}, {"frames": []}, "text"):
            assert post("/predict", inputs=[bad]).status_code == 422


def test_a_label_for_a_vector(tmp_path):
    registry.register_problem(type("Pole", (GymEnvProblem,), {"base_env_name": "CartPole-v1"}))
    trained(tmp_path, "pole", SMALL + "batch_size=8", 1, {"env_problem_max_env_steps": 200})
    vector, predictor = [0.1, -0.2, 0.3, 0.0], t2t_lite.load(tmp_path / "run")
    [[best]] = predictor.hypotheses(vector)
    assert predictor.predict([np.array(vector), "0.1, -0.2 0.3 0"]) == [best.text] * 2
    answer = exported_answer(tmp_path / "run", tmp_path / "export", [{"inputs": vector}])
    assert answer["scores"] == pytest.approx([best.score], abs=1e-5)
    with served(tmp_path / "run") as post:
        assert post("/predict", inputs=[vector]).json()["outputs"] == [best.text]
        for bad in (vector[:3], [1e300] * 4, ["a"] * 4, {}):
            assert post("/predict", inputs=[bad]).status_code == 422
