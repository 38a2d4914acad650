"""A modality of your own: sound. The stock Transformer then learns spoken digits.

t2t-trainer --t2t_usr_dir=examples/sound --generate_data --data_dir=data --output_dir=run \\
    --problem=spoken_digits --model=transformer_encoder --hparams_set=transformer_sound \\
    --train_steps=1500
t2t-decoder --t2t_usr_dir=examples/sound --output_dir=run --decode_from_file=seven.wav
"""

import tarfile
import wave
from pathlib import Path

import keras
import tensorflow as tf

from t2t_lite.data_generators import generator_utils, problem, text_encoder
from t2t_lite.modalities import Modality
from t2t_lite.models import transformer
from t2t_lite.utils import registry

RATE, BANDS = 8000, 40
# The Free Spoken Digit Dataset, by Zohar Jackson and contributors (CC BY-SA 4.0).
URL = "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/26eb9aaf76e8.tar.gz"


class StridedConvolutions(keras.layers.Layer):
    """A state for every fourth frame. They look only back, so padding changes nothing."""

    def __init__(self, size):
        super().__init__()
        options = {"strides": 2, "padding": "causal", "activation": "relu"}
        self.convolutions = [keras.layers.Conv1D(size, 5, **options) for _ in range(2)]
        self.norm = keras.layers.LayerNormalization()

    def call(self, frames, present):
        for convolution in self.convolutions:
            frames, present = convolution(frames), present[:, ::2]
        return self.norm(frames), present


@registry.register_modality
class LogMel(Modality):
    """A WAV file, which a model reads as 100 frames of log-mel energies for each second."""

    extensions = (".wav",)
    stored_as = "bytes"
    shape = (None, BANDS)

    @staticmethod
    def encode(file):
        """Records hold the samples, so the frames can change with no new data."""
        with wave.open(file if hasattr(file, "read") else str(file)) as sound:
            if sound.getparams()[:3] != (1, 2, RATE):
                raise ValueError(f"it must be mono, with 16 bits at {RATE} Hz")
            samples = sound.readframes(sound.getnframes())
            if len(samples) < max(2, 2 * sound.getnframes()):
                raise ValueError("it is empty or cut off")
        return samples

    def parse(self, stored):
        samples = tf.cast(tf.io.decode_raw(stored, tf.int16), tf.float32)
        power = tf.square(tf.abs(tf.signal.stft(samples, 200, 80, 256, pad_end=True)))
        bands = tf.signal.linear_to_mel_weight_matrix(BANDS, 129, RATE, 60, RATE / 2)
        energies = tf.math.log(power @ bands + 1.0)
        return (energies - tf.reduce_max(energies)) / 4 + 1.5  # The same at any loudness.

    def bottom(self):
        return StridedConvolutions(self.hparams.hidden_size)


@registry.register_problem
class SpokenDigits(problem.Problem):
    """Which digit is spoken. Takes 0 to 4 are the official test split; 5 to 9 serve as dev."""

    def generate_data(self, data_dir, tmp_dir, task_id=-1):
        archive = generator_utils.maybe_download(tmp_dir, "recordings.tar.gz", URL)
        splits = {"test": [], "eval": [], "train": []}
        with tarfile.open(archive) as members:
            for member in (each for each in members if each.name.endswith(".wav")):
                digit, _, take = Path(member.name).stem.split("_")
                samples = LogMel.encode(members.extractfile(member))
                example = {"inputs": [samples], "targets": [int(digit)]}
                splits[list(splits)[min(int(take) // 5, 2)]].append(example)
        for split, examples in splits.items():
            paths = self.data_filepaths(split, data_dir, 1, shuffled=False)
            generator_utils.generate_files(iter(examples), paths)
            generator_utils.shuffle_dataset(paths)

    def feature_encoders(self, data_dir):
        return {"targets": text_encoder.ClassLabelEncoder([str(digit) for digit in range(10)])}

    def hparams(self, defaults, model_hparams):
        defaults.modality = {"inputs": "log_mel", "targets": "class_label"}


@registry.register_hparams
def transformer_sound():
    """Two narrow layers, with a rate that falls to 0 at the last step."""
    hparams = transformer.transformer_tiny()
    hparams.hidden_size, hparams.filter_size = 96, 192
    hparams.batch_size = 2048  # Frames.
    hparams.learning_rate_schedule = "constant*linear_warmup*linear_to_end"
    hparams.learning_rate_constant, hparams.learning_rate_warmup_steps = 0.002, 100
    return hparams
