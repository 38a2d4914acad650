"""A picture, and the frames of an episode. Pixels are [height, width, channels] bytes."""

from __future__ import annotations

import base64
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from t2t_lite.modalities.base import Answer, Features, Modality, Run, from_base64
from t2t_lite.readers import pictures
from t2t_lite.records.example import parse_example
from t2t_lite.records.tfrecord import read_records
from t2t_lite.utils import files, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.metrics import Metrics

if TYPE_CHECKING:
    from t2t_lite.layers.heads import Head
    from t2t_lite.utils.tf_import import keras, tf

_GRID_SIZE = 24
_GIF_FRAMES = 300
_MOST_SERVED_STEPS = 300
_OPENING_FRAMES = 24  # Games open with a pause, whose end no frame foretells.


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


class Pixels(Modality):
    """A sequence model reads and writes them as square patches."""

    metrics: Sequence[str] = (Metrics.PIXEL_ERROR, Metrics.PIXEL_SQUARED_ERROR)
    writes_files = True

    def made_up(self, rng: np.random.Generator, length: int) -> np.ndarray:
        return rng.integers(256, size=self.shape, dtype=np.int32)

    def bottom(self) -> keras.layers.Layer:
        from t2t_lite.layers.bottoms import Patches

        return Patches(self._fixed_shape(), self._patch_size(), self.hparams.hidden_size)

    def top(self, depth: int) -> Head:
        from t2t_lite.layers.heads import PixelHead

        return PixelHead(self._fixed_shape(), self._patch_size(), depth)

    def _fixed_shape(self) -> tuple[int, ...]:
        if len(self.shape) < 3 or None in self.shape:
            raise UserError("Pictures need one fixed shape. Make the problem an ImageProblem.")
        return self.shape

    def _patch_size(self) -> int:
        return max(0, self.hparams.patch_size) or -(-max(self.shape[-3:-1]) // 8)


@registry.register_modality(ModalityType.IMAGE)
class Picture(Pixels):
    """A picture. A user gives a file, a Pillow image or an array, of any size and kind."""

    stored_as = "bytes"
    extensions = pictures.EXTENSIONS
    export_key = "image/encoded"
    shown_as = "picture"

    @property
    def crops(self) -> bool:
        """Whether a picture of another shape is cut to its centre. One to repaint is stretched."""
        return self.task.features["targets"].modality != ModalityType.IMAGE

    def parse(self, stored: tf.Tensor) -> tf.Tensor:
        from t2t_lite.utils.tf_import import tf

        if stored.dtype != tf.string:
            return stored
        if None in self.shape:
            return tf.io.decode_image(stored, 3, expand_animations=False)
        *size, channels = self.shape
        image = tf.io.decode_image(stored, channels, expand_animations=False)
        if self.crops:
            has = tf.cast(tf.shape(image)[:2], tf.float32)
            kept = tf.cast(tf.maximum(tf.round(tf.reduce_min(has / size) * size), 1), tf.int32)
            image = tf.image.resize_with_crop_or_pad(image, kept[0], kept[1])
        image = tf.image.resize(image, size, "bicubic", antialias=True)
        return tf.saturate_cast(tf.round(image), tf.uint8)

    def encode(self, value: Any) -> np.ndarray:
        height, width, channels = self.shape
        return pictures.fitted(pictures.read(value, channels), height, width, self.crops)

    def is_single(self, value: Any) -> bool:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return value.ndim == 2 or (value.ndim == 3 and value.shape[2] <= 4)
        return super().is_single(value) or hasattr(value, "getpixel")

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        pixels = (predictions + 1) * 127.5 if predictions.dtype.kind == "f" else predictions
        return np.clip(np.round(pixels), 0, 255).astype(np.uint8)

    def text(self, value: Any) -> str:
        return _data_url(pictures.to_png(value), "png")

    def files(self, number: int, values: Mapping[str, Any]) -> dict[str, bytes]:
        return {f"{number:05d}.{role}.png": pictures.to_png(v) for role, v in values.items()}

    def draw(self, records: Iterator[Features], targets: Modality, path: str) -> str:
        from matplotlib.figure import Figure

        if (kind := path.rpartition(".")[2].lower()) not in ("png", "svg", "pdf"):
            raise UserError(f"Cannot draw {path}. End the name with .png, .svg or .pdf.")
        cells = [_cell(record, targets) for record in itertools.islice(records, _GRID_SIZE)]
        columns = 3 if isinstance(targets, Picture) else 6
        cells = cells[: 4 * columns]
        rows = -(-len(cells) // columns)
        figure = Figure((9, 1.7 * rows), layout="constrained")
        for number, (image, title) in enumerate(cells, 1):
            axes = figure.add_subplot(rows, columns, number)
            axes.imshow(image)
            axes.set_title(title[:24], fontsize=9, parse_math=False)
            axes.set_axis_off()
        with files.atomic_write(path, "wb") as stream:
            figure.savefig(stream, format=kind, dpi=100)
        return f"{len(cells)} examples"


def _cell(record: Features, targets: Modality) -> tuple[np.ndarray, str]:
    if "inputs" not in record:
        raise UserError("The problem stores no picture in image/encoded, so none can be drawn.")
    image = pictures.read(record["inputs"][0])
    if isinstance(targets, Picture):
        return np.concatenate([image, pictures.read(record["targets"][0])], 1), "input, target"
    return image, targets.answer_of(record["targets"]).text if "targets" in record else ""


@registry.register_modality(ModalityType.VIDEO)
class Frames(Pixels):
    """Frames in a row. A user gives `(frames, actions)`, and gets `(frames, rewards)`.

    There is an action for each given frame, then one for each further step.
    """

    stored_as = "int64"
    metrics = (*Pixels.metrics, Metrics.LAST_FRAME_PIXEL_ERROR, Metrics.REWARD_ACCURACY)
    is_preprocessed = False
    shown_as = "frames"

    def stated_shape(self) -> tuple[Any, ...]:
        count = self.hparams.get(f"video_num_{self.feature.removesuffix('s')}_frames")
        return (count, *self.spec.shape[1:])

    def parse(self, stored: tf.Tensor) -> tf.Tensor:
        return super().parse(stored) if stored.shape.rank == 1 else stored

    def encode(self, value: Any) -> np.ndarray:
        if not self.is_single(value) or np.shape(frames := value[0]) != self.shape:
            raise ValueError(f"give (frames, actions), with frames of the shape {self.shape}")
        if len(value[1]) < len(frames):
            raise ValueError(f"give at least {len(frames)} actions")
        return np.asarray(frames, np.int32)

    def is_single(self, value: Any) -> bool:
        is_pair = isinstance(value, tuple) and len(value) == 2
        return is_pair and all(np.isscalar(action) for action in value[1])

    def from_json(self, item: Any) -> Any:
        match item:
            case {"frames": list(frames), "actions": list(actions)} if len(frames) == self.shape[0]:
                if len(actions) <= _MOST_SERVED_STEPS and all(type(a) is int for a in actions):
                    _, height, width, channels = self.shape
                    read = (pictures.read(from_base64(frame), channels) for frame in frames)
                    return [pictures.fitted(frame, height, width) for frame in read], actions
        raise UserError(
            f'An input must be {{"frames": [{self.shape[0]} pictures in base64], '
            f'"actions": [up to {_MOST_SERVED_STEPS} ids]}}.'
        )

    def text(self, value: Any) -> str:
        return _data_url(_gif(value[0], zoom=1), "gif")

    def answers(self, values: Iterable[Any], inputs: Modality, run: Run) -> Iterator[Answer]:
        """The model reads its own frames."""
        for number, value in enumerate(values, 1):
            seen, actions, rewards = list(inputs.encoded(value, number)), value[1], []
            context = len(seen)
            for start in range(len(actions) - context + 1):
                taken = list(actions[start : start + context])
                [outputs] = run([{"inputs": np.stack(seen[start:]), "input_action": taken}])
                seen.append(outputs["outputs"][0])
                rewards += np.ravel(outputs.get("reward", [])).tolist()
            value = np.stack(seen[context:]).astype(np.uint8), rewards
            yield Answer(value, self.text(value))

    def stored_values(self, shards: Sequence[str], length: int) -> Iterator[tuple[Any, Any]]:
        """The start of each episode, and the whole of it to compare with."""
        records = (parse_example(record) for path in shards for record in read_records(path))
        context = self.shape[0]
        kept = context + max(1, length)
        for frames, actions in self._episodes(records, _OPENING_FRAMES + kept):
            frames, actions = frames[-kept:], actions[-kept:]
            if len(frames) > context:
                yield (frames[:context], actions[:-1]), frames

    def files(self, number: int, values: Mapping[str, Any]) -> dict[str, bytes]:
        """The real game on the left, and the model's on the right."""
        if "target" not in values:
            return {}
        real, imagined = values["target"], values["output"][0]
        gap = np.full_like(real[0][:, :2], 255)
        pairs = zip(real, [*real[: len(real) - len(imagined)], *imagined], strict=True)
        return {f"rollout-{number}.gif": _gif([np.hstack([a, gap, b]) for a, b in pairs])}

    def draw(self, records: Iterator[Features], targets: Modality, path: str) -> str:
        if not path.lower().endswith(".gif"):
            raise UserError(f"An episode is drawn as a GIF, so end the name {path} with .gif.")
        files.write_bytes(path, _gif(next(self._episodes(records, _GIF_FRAMES))[0]))
        return "an episode"

    def _episodes(
        self, records: Iterable[Features], most_frames: int
    ) -> Iterator[tuple[list[np.ndarray], list[int]]]:
        """The first frames of each, with the actions taken at them."""
        starts = itertools.groupby(enumerate(records), lambda n: n[0] - n[1]["frame_number"][0])
        for _, numbered in starts:
            kept = [record for _, record in itertools.islice(numbered, most_frames)]
            frames = [pictures.read(record["image/encoded"][0], self.shape[-1]) for record in kept]
            yield frames, [record["action"][0] for record in kept]


def _gif(frames: Sequence[np.ndarray], zoom: int = 2) -> bytes:
    from PIL import Image

    enlarged = (
        np.broadcast_to(f, (*f.shape[:2], 3)).repeat(zoom, 0).repeat(zoom, 1) for f in frames
    )
    first, *rest = map(Image.fromarray, enlarged)
    first.save(
        stream := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=70, loop=0
    )
    return stream.getvalue()
