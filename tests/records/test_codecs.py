"""The Example codec and the shard format, against TensorFlow's own."""

import random
import struct
import tracemalloc

import google_crc32c
import pytest
import stored_data
from google.protobuf.message import DecodeError

from t2t_lite.records import example, shards, tfrecord
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf


def random_example(rng):
    def some(draw):
        return [draw() for _ in range(rng.choice([1, 2, 130]))]

    features = {
        "ids": some(
            lambda: rng.choice([0, 127, 128, -1, 2**63 - 1, -(2**63), rng.getrandbits(20)])
        ),
        "reals": some(lambda: struct.unpack("f", struct.pack("f", rng.uniform(-9, 9)))[0]),
        "名" * 50: some(lambda: rng.randbytes(rng.choice([0, 3, 200]))),
    }
    return dict(rng.sample(sorted(features.items()), rng.randint(1, 3)))


@pytest.mark.parametrize("seed", range(3))
def test_tensorflow_reads_what_we_write_and_we_read_what_it_writes(seed, tmp_path):
    rng = random.Random(seed)
    examples = [random_example(rng) for _ in range(200)]
    records = example.serialize_examples(examples)
    shards.write_shard(str(tmp_path / "ours-00000-of-00001"), [tfrecord.frame(records)])
    assert stored_data.examples(tmp_path, "ours") == examples

    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in records:
            writer.write(tf.train.Example.FromString(record).SerializeToString())
    assert list(map(example.parse_example, tfrecord.read_records(tmp_path / "theirs"))) == examples


def test_any_flipped_bit_or_cut_is_noticed(tmp_path):
    whole, path = b"".join(tfrecord.frame([b"first", b"second"])), tmp_path / "shard"
    damaged = [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in range(len(whole))]
    for content in [*damaged, *(whole[:end] for end in range(22, len(whole)))]:
        path.write_bytes(content)
        with pytest.raises(tfrecord.DamagedDataError):
            list(tfrecord.read_records(path))


def damaged(content, rng):
    """With flipped bytes, a cut, a gap, or a huge number written over it."""
    place, kind = rng.randrange(len(content)), rng.randrange(4)
    if kind == 0:
        flipped = bytearray(content)
        for index in rng.sample(range(len(content)), rng.randint(1, 3)):
            flipped[index] ^= rng.randint(1, 255)
        return bytes(flipped)
    huge = b"\xff" * rng.randint(3, 9) + b"\x07"
    endings = (b"", content[place + rng.randint(1, 9) :], huge + content[place + len(huge) :])
    return content[:place] + endings[kind - 1]


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000


@pytest.mark.parametrize("seed", range(3))
def test_a_randomly_damaged_shard_never_gives_a_wrong_record(seed, tmp_path, little_memory):
    rng, path = random.Random(seed), tmp_path / "shard"
    for _ in range(100):
        records = [rng.randbytes(rng.choice([0, 1, 40])) for _ in range(4)]
        framed = tfrecord.frame(records)
        path.write_bytes(content := damaged(b"".join(framed), rng))
        if content in [b"".join(framed[:count]) for count in range(5)]:
            continue  # Only the manifest can tell of a cut between records.
        read = []
        with pytest.raises(UserError, match=rf"{path}: record \d"):
            for record in tfrecord.read_records(path):
                read.append(record)
        assert read == records[: len(read)]


@pytest.mark.parametrize("length", [10**6, 10**9, 2**40, 2**63, 2**64 - 1])
@pytest.mark.parametrize("read", [lambda p: list(tfrecord.read_records(p)), tfrecord.check_ending])
def test_a_huge_length_with_a_right_checksum_is_not_allocated(
    length, read, tmp_path, little_memory
):
    packed = struct.pack("<Q", length)
    crc = google_crc32c.value(packed)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    (tmp_path / "shard").write_bytes(packed + struct.pack("<I", masked) + b"short")
    with pytest.raises(UserError, match="record 1 is cut short"):
        read(tmp_path / "shard")


@pytest.mark.parametrize("seed", range(3))
def test_a_randomly_damaged_example_is_read_as_tensorflow_does_or_refused(seed, little_memory):
    rng, refused = random.Random(seed), 0
    for record in example.serialize_examples(random_example(rng) for _ in range(100)):
        record = damaged(record, rng)
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            refused += 1
            with pytest.raises(UserError, match="not a tf.train.Example"):
                example.parse_example(record)
            continue
        expected = {
            name: [*f.bytes_list.value, *f.float_list.value, *f.int64_list.value]
            for name, f in sorted(features.items())
        }
        assert repr(example.parse_example(record)) == repr(expected)  # A float may now be NaN.
    assert 0 < refused < 100
