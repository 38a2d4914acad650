"""Predictors of models that read pictures: labels, other pictures, and the next frames."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from t2t_lite.inference.id_lists import log_softmax
from t2t_lite.layers.convolutions import signed
from t2t_lite.readers import pictures
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.tf_import import tf

_PIXELS_PER_BATCH = 1 << 18


class _PictureReader:
    """Brings pictures to the model's size, and through its problem's preprocessing."""

    crops = True

    def __init__(self, model: Any, encoders: Mapping[str, Any], problem: Any) -> None:
        self.model, self.encoders, self._problem = model, encoders, problem
        self._shape = model.spec.features["inputs"].shape
        self._reads_pictures = model.spec.features["inputs"].modality == ModalityType.IMAGE
        self._preprocess = tf.function(
            lambda images: tf.map_fn(self._preprocessed, images, fn_output_signature=tf.float32),
            [tf.TensorSpec([None, *self._shape], tf.uint8)],
            autograph=False,
        )

    def read(self, source: Any) -> np.ndarray:
        """A path or an array, as the pixels that the model sees."""
        if not self._reads_pictures:
            if np.shape(source) != self._shape:
                raise UserError(f"This model reads arrays of the shape {self._shape}.")
            return np.asarray(source, np.float32)
        height, width, channels = self._shape
        return pictures.fitted(pictures.read(source, channels), height, width, self.crops)

    def _is_single(self, sources: Any) -> bool:
        if not self._reads_pictures:
            return np.shape(sources) == self._shape
        if isinstance(sources, np.ndarray) and sources.dtype.kind in "biuf":
            return sources.ndim == 2 or (sources.ndim == 3 and sources.shape[2] <= 4)
        return isinstance(sources, str | os.PathLike) or hasattr(sources, "getpixel")

    def _each(self, function: Callable[[Any], Any], sources: Iterable[Any]) -> Iterator[np.ndarray]:
        remaining = map(self.read, sources)
        size = max(2, _PIXELS_PER_BATCH // int(np.prod(self._shape[:2])))
        while batch := list(itertools.islice(remaining, size)):
            inputs = np.stack(batch)
            yield from function(
                self._preprocess(inputs) if self._reads_pictures else inputs
            ).numpy()

    def _preprocessed(self, image: tf.Tensor) -> tf.Tensor:
        example = {
            "inputs": image,
            "targets": tf.zeros([1], tf.int64) if self.model.classifies else image,
        }
        return signed(
            self._problem.preprocess_example(example, "infer", self.model.hparams)["inputs"],
            tf.float32,
        )

    def _graph(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[Any], Any]:
        return tf.function(function, [tf.TensorSpec([None, *self._shape])], autograph=False)


class Labeller(_PictureReader):
    """A picture is a path, a Pillow image or an array, of any size and kind."""

    def __init__(self, model: Any, encoders: Mapping[str, Any], problem: Any) -> None:
        super().__init__(model, encoders, problem)
        self._logits = self._graph(lambda inputs: model.logits({"inputs": inputs})[:, 0])

    def predict(self, sources: Any) -> Any:
        """The likeliest label of each; for one picture, one label."""
        if self._is_single(sources):
            return self.predict([sources])[0]
        return [next(iter(chances)) for chances in self.probabilities(sources)]

    def probabilities(self, sources: Iterable[Any]) -> Iterator[dict[str, float]]:
        """For each picture, every label's, from the likeliest down."""
        for logits in self._each(self._logits, [sources] if self._is_single(sources) else sources):
            chances = np.exp(log_softmax(logits))
            order = np.argsort(-chances, kind="stable").tolist()
            labels = self.encoders["targets"].decode_list(order)
            yield dict(zip(labels, chances[order].tolist(), strict=True))


class Painter(_PictureReader):
    crops = False

    def __init__(self, model: Any, encoders: Mapping[str, Any], problem: Any) -> None:
        super().__init__(model, encoders, problem)
        self._paint = self._graph(lambda inputs: tf.cast(model.paint(inputs), tf.uint8))

    def predict(self, sources: Any) -> Any:
        """A [height, width, channels] array of bytes for each picture, at the model's size."""
        if self._is_single(sources):
            return self.predict([sources])[0]
        return list(self._each(self._paint, sources))


class WorldModel:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.context = model.hparams.video_num_input_frames
        frames = tf.TensorSpec([1, self.context, *model.frame_shape], tf.int32)
        actions = tf.TensorSpec([1, self.context], tf.int32)
        self._next = tf.function(model.next_frame, [frames, actions], autograph=False)

    def predict(self, frames: Any, actions: Sequence[int]) -> tuple[np.ndarray, list[int]]:
        """The frames that follow `frames`, and their rewards as they are stored.

        `actions` holds the one taken at each of `frames`, then one for each further step.
        """
        shape, count = (self.context, *self.model.frame_shape), self.model.num_actions
        if np.shape(frames) != shape:
            raise UserError(f"The frames must have the shape {shape}, not {np.shape(frames)}.")
        if len(actions) < self.context or not all(0 <= action < count for action in actions):
            raise UserError(f"Give at least {self.context} actions, each from 0 to {count - 1}.")
        seen, rewards = list(np.asarray(frames, np.int32)), []
        for start in range(len(actions) - self.context + 1):
            taken = np.array([actions[start : start + self.context]], np.int32)
            frame, reward = self._next(np.stack(seen[start:])[None], taken)
            seen.append(frame[0].numpy())
            rewards.append(int(reward[0]))
        return np.stack(seen[self.context :]).astype(np.uint8), rewards
