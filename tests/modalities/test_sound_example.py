"""examples/sound adds a modality, and every command then works on sound. Here, on tones."""

import io
import json
import tarfile
import wave
from pathlib import Path

import numpy as np
import pytest
from shipping import exported_answer, in_base64, served

import t2t_lite
from t2t_lite.compat.usr_dir import import_usr_dir
from t2t_lite.data_generators.generation import generate
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError

pytestmark = pytest.mark.slow
SOUND = Path(__file__).parents[2] / "examples/sound"
DIGITS = (1, 5, 9)


def samples(digit, take):
    times = np.arange(900 + 90 * take) / 8000
    return np.append(9000 * np.sin(2 * np.pi * 350 * digit * times), [0, 0]).astype("<i2").tobytes()


def wav(digit, take, rate=8000):
    with wave.open(stream := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(samples(digit, take))
    return stream.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    (folder / "recordings").mkdir()
    for digit in DIGITS:
        for take in range(18):
            (folder / f"recordings/{digit}_tone_{take}.wav").write_bytes(wav(digit, take))
    with tarfile.open(folder / "recordings.tar.gz", "w:gz") as archive:
        archive.add(folder / "recordings", "recordings")
    return folder


def test_a_run_on_sound_decodes_exports_and_serves(folder, run_command):
    import_usr_dir(SOUND)
    generate("spoken_digits", folder / "data", folder)
    names = {"model": "transformer_encoder", "hparams_set": "transformer_sound"}
    run, sizes = folder / "run", "num_hidden_layers=1,learning_rate_warmup_steps=1"
    result = t2t_lite.train(
        run,
        problem="spoken_digits",
        **names,
        hparams=sizes,
        data_dir=folder / "data",
        train_steps=25,
        xla_compile=False,
    )
    assert result.metrics["test"]["accuracy"] == 1

    paths = [folder / f"recordings/{digit}_tone_{digit}.wav" for digit in DIGITS]
    predictor = t2t_lite.load(run)
    assert predictor.predict(paths) == ["1", "5", "9"] and predictor.predict(wav(5, 40)) == "5"
    together = list(predictor.probabilities(paths))
    assert together == [pytest.approx(next(predictor.probabilities(p)), abs=1e-5) for p in paths]

    decode = "t2t-decoder", f"--output_dir={run}"
    lines = run_command(*decode, f"--decode_from_file={folder}/recordings").stdout.splitlines()
    assert len(lines) == 54
    assert all(Path(line.split("\t")[0]).name[0] == line.split("\t")[1] for line in lines)
    run_command(*decode, f"--decode_to_file={folder}/dev.jsonl")
    rows = [json.loads(line) for line in (folder / "dev.jsonl").read_text().splitlines()]
    assert len(rows) == 15 and all(row["outputs"][0]["label"] == row["target"] for row in rows)

    records = [{"inputs": [samples(digit, digit)]} for digit in DIGITS]
    answer = exported_answer(run, folder / "export", records)
    assert answer["outputs"].tolist() == [[1], [5], [9]]
    assert np.exp(answer["scores"]) == pytest.approx([max(p.values()) for p in together], abs=1e-4)

    with served(run) as post:
        files = [in_base64(path.read_bytes()) for path in paths]
        assert post("/predict", inputs=files).json()["outputs"] == ["1", "5", "9"]
        [score] = post("/score", inputs=files[:1], targets=["1"]).json()["scores"]
        assert np.exp(score) == pytest.approx(together[0]["1"], abs=1e-4)
        assert post("/attention", input=files[0]).json()["encoder_self"]["keys"] == list("0123")
        # The server never opens a path.
        for bad in (str(paths[0]), in_base64(b"text"), in_base64(wav(1, 1)[:500]), [1]):
            assert post("/predict", inputs=[bad]).status_code == 422

    (folder / "fast.wav").write_bytes(wav(1, 1, rate=44100))
    with pytest.raises(UserError, match="fast.wav cannot be encoded: it must be mono"):
        predictor.predict(folder / "fast.wav")

    del registry.modalities.entries["log_mel"]
    with pytest.raises(UserError, match="its modality log_mel.*examples/sound"):
        t2t_lite.load(folder / "run")
