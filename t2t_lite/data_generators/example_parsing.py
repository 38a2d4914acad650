"""The TensorFlow side of a problem. TensorFlow loads on the first call, not on import."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from t2t_lite.records import tfrecord
from t2t_lite.utils import files
from t2t_lite.utils.features import CLIP_FEATURES

logger = logging.getLogger(__name__)


def tensorflow() -> Any:
    from t2t_lite.utils.tf_import import tf

    return tf


def id_lists(names: Iterable[str]) -> dict[str, Any]:
    return {name: tensorflow().io.VarLenFeature(tensorflow().int64) for name in names}


def fixed_length(length: int, dtype: str) -> Any:
    return tensorflow().io.FixedLenFeature([length], tensorflow().as_dtype(dtype))


def byte_strings(names: Iterable[str]) -> dict[str, Any]:
    return {name: tensorflow().io.FixedLenFeature((), tensorflow().string) for name in names}


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    """A decoder for `example_reading_spec`: a stored feature as it is."""

    tensor_key: str
    shape: Sequence[int] | None = None
    default_value: Any = 0

    def tensors_to_item(self, parsed: Mapping[str, Any]) -> Any:
        tf, value = tensorflow(), parsed[self.tensor_key]
        if isinstance(value, tf.SparseTensor):
            value = value.values
        return value if self.shape is None else tf.reshape(value, self.shape)


@dataclasses.dataclass(frozen=True)
class StoredImage:
    """A decoder for a PNG, JPEG, GIF or BMP. The bytes tell the format."""

    image_key: str = "image/encoded"
    format_key: str | None = None
    shape: Sequence[int] | None = None
    channels: int = 3

    def tensors_to_item(self, parsed: Mapping[str, Any]) -> Any:
        tf = tensorflow()
        image = tf.io.decode_image(parsed[self.image_key], self.channels, expand_animations=False)
        return tf.ensure_shape(image, self.shape or (None, None, self.channels))


def read_shards(paths: Sequence[str], shuffled: bool, threads: int | None) -> Any:
    tf = tensorflow()
    names = tf.data.Dataset.from_tensor_slices(list(paths))
    names = names.shuffle(len(paths)) if shuffled else names
    if not any(map(files.is_remote, paths)):
        return tf.data.TFRecordDataset(names, num_parallel_reads=threads if shuffled else None)

    def records(path: Any) -> Any:
        # TensorFlow's own file systems are not fsspec's.
        return tf.data.Dataset.from_generator(
            lambda name: tfrecord.read_records(name.decode()),
            args=[path],
            output_signature=tf.TensorSpec([], tf.string),
        )

    return names.flat_map(tf.autograph.experimental.do_not_convert(records))


def decode_example(
    serialized: Any, fields: Mapping[str, Any], decoders: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Dense tensors by feature. A decoder is an object with `tensors_to_item(parsed)`."""
    tf = tensorflow()
    if decoders:
        parsed = tf.io.parse_single_example(serialized, fields)
        return {name: decoder.tensors_to_item(parsed) for name, decoder in decoders.items()}
    # The same values as a VarLenFeature's, without a detour through sparse tensors.
    dense = {
        name: tf.io.FixedLenSequenceFeature([], field.dtype, allow_missing=True)
        if isinstance(field, tf.io.VarLenFeature)
        else field
        for name, field in fields.items()
    }
    return dict(tf.io.parse_single_example(serialized, dense))


def clips(frames: Any, lengths: tuple[int, int]) -> Any:
    """A Dataset of frames in order, as one of runs of input and target frames within episodes."""
    tf, length = tensorflow(), sum(lengths)

    def in_one_episode(clip: Mapping[str, Any]) -> Any:
        numbers = clip["frame_number"]
        return tf.reduce_all((numbers[1:] == numbers[:-1] + 1) & (clip["done"][:-1] == 0))

    def in_two_parts(clip: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: part
            for stored, names in CLIP_FEATURES.items()
            for name, part in zip(names, tf.split(clip[stored], list(lengths)), strict=True)
        }

    plain = tf.autograph.experimental.do_not_convert
    windows = frames.window(length, shift=1, drop_remainder=True)
    runs = windows.flat_map(plain(lambda w: tf.data.Dataset.zip(w).batch(length, True)))
    return runs.filter(plain(in_one_episode)).map(plain(in_two_parts))


def preprocess_example_common(example: dict[str, Any], mode: str, hparams: Any) -> Any:
    """Cuts to `max_input_seq_length` and `max_target_seq_length`, then does `split_to_length`."""
    for side, setting in (("inputs", "max_input_seq_length"), ("targets", "max_target_seq_length")):
        if side in example and (limit := hparams.get(setting, 0)) > 0:
            for name in {side, f"{side}_segmentation", f"{side}_position"} & set(example):
                example[name] = example[name][:limit]
    length = hparams.get("split_to_length", 0)
    if not length:
        return example
    tf = tensorflow()
    kept = {name: v for name, v in example.items() if name.startswith(("inputs", "targets"))}
    if dropped := sorted(set(example) - set(kept)):
        logger.warning(f"split_to_length drops the features {', '.join(dropped)}.")
    longest = tf.reduce_max([tf.size(values) for values in kept.values()])
    starts = tf.data.Dataset.range(0, tf.cast(longest, tf.int64), length)
    plain = tf.autograph.experimental.do_not_convert
    return starts.map(plain(lambda start: {n: v[start : start + length] for n, v in kept.items()}))
