"""Photos as people have them, and the problems that read folders of them."""

import io
import json
import shutil
import struct
import zlib

import numpy as np
import pytest
import stored_data
from PIL import Image

from t2t_lite.data_generators.generation import generate
from t2t_lite.readers import pictures
from t2t_lite.readers.paths import list_folder
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError

GREY = np.repeat(np.repeat(np.array([[0, 80, 160], [240, 120, 40]], np.uint8), 8, 0), 8, 1)
UPRIGHT = Image.fromarray(GREY)


def saved(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(UPRIGHT.rotate(90, expand=True), "JPEG", exif=exif, quality=100)


def ink_on_nothing():
    black = np.zeros((*GREY.shape, 3), np.uint8)
    return saved(Image.fromarray(np.dstack([black, 255 - GREY])), "PNG")


@pytest.mark.parametrize(
    "make",
    [
        lambda: saved(UPRIGHT, "PNG"),
        lambda: saved(UPRIGHT.convert("P"), "GIF"),
        lambda: saved(UPRIGHT.convert("CMYK"), "JPEG", quality=100),
        lambda: saved(Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
        lambda: saved(Image.fromarray(GREY.astype(np.uint16) * 257), "TIFF"),
        lambda: saved(UPRIGHT.convert("RGB"), "WEBP", lossless=True),
        lambda: GREY / 255,
        turned,
        ink_on_nothing,
    ],
)
def test_each_kind_gives_the_same_pixels(make):
    for channels in (1, 3):
        pixels = pictures.read(make(), channels)
        assert pixels.shape == (16, 24, channels) and pixels.dtype == np.uint8
        assert np.abs(pixels - GREY[..., None].astype(int)).max() <= 2


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pillow_reads_our_pngs(channels):
    pixels = np.random.default_rng(channels).integers(0, 256, (5, 7, channels), np.uint8)
    assert (np.atleast_3d(Image.open(io.BytesIO(pictures.to_png(pixels)))) == pixels).all()


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 10_000, 10_000, 8, 0, 0, 0, 0)
    whole = pictures.to_png(GREY)
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


@pytest.fixture
def folder(tmp_path):
    for label, level in (("dark", 20), ("light", 230)):
        (tmp_path / "photos" / label).mkdir(parents=True)
        for size, name in enumerate(["a.JPG", "b.png", "c.Jpeg"], 9):
            Image.new("L", (size, 20), level).save(tmp_path / "photos" / label / name)
        (tmp_path / "photos" / label / ".DS_Store").write_text("clutter")
    return tmp_path / "photos"


def test_class_folders_become_labels(folder, tmp_path):
    generate("classify_images", tmp_path, options={"train_folder": folder, "image_size": 8})
    examples = stored_data.examples(tmp_path, "classify_images-*")
    levels = [
        (pictures.read(e["image/encoded"][0]).mean().round(), *e["image/class/label"])
        for e in examples
    ]
    assert sorted(levels) == [(20, 0)] * 3 + [(230, 1)] * 3
    assert registry.problem("classify_images").task_spec(tmp_path).features["inputs"].shape == (
        8,
        8,
        3,
    )
    Image.new("L", (4, 4)).save(folder / "dark/new.png")
    with pytest.raises(UserError, match="new.png changed"):
        generate("classify_images", tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(UPRIGHT, "PNG")[:60], "damaged"),
        (b"<html>", "is not one of"),
        (huge_png(), "80,000,000"),
    ],
    ids=["cut", "page", "huge"],
)
def test_a_bad_picture_is_named_or_skipped_and_counted(content, cause, folder, tmp_path):
    (folder / "dark/bad.png").write_bytes(content)
    with pytest.raises(UserError, match=f"bad.png .*{cause}.*--skip_bad_images"):
        generate("classify_images", tmp_path, options={"train_folder": folder})
    generate("classify_images", tmp_path, options={"train_folder": folder, "skip_bad_images": True})
    manifest = json.loads((tmp_path / "classify_images.manifest.json").read_text())
    assert [entry["path"] for entry in manifest["dropped"]] == ["photos/dark/bad.png"]
    assert sum(split["examples"] for split in manifest["splits"].values()) == 6


def test_pairs_side_by_side_equal_pairs_in_two_folders(folder, tmp_path):
    (tmp_path / "joined").mkdir()
    for name in "abc":
        both = np.concatenate([np.full((9, 9), 20, np.uint8), np.full((9, 9), 230, np.uint8)], 1)
        Image.fromarray(both).save(tmp_path / "joined" / f"{name}.png")
    sides = {"train_inputs": folder / "dark", "train_targets": folder / "light"}
    for name, options in (("one", {"train_folder": tmp_path / "joined"}), ("two", sides)):
        generate("img2img_files", tmp_path / name, options={**options, "image_size": 8})
    assert stored_data.examples(tmp_path / "one", "*") == stored_data.examples(
        tmp_path / "two", "*"
    )
    example = next(iter(registry.problem("img2img_files_rev").dataset("eval", tmp_path / "two")))
    assert (example["inputs"].numpy() == 230).all() and (example["targets"].numpy() == 20).all()
    (folder / "light/b.png").unlink()
    with pytest.raises(UserError, match="b.png has no partner"):
        generate("img2img_files", tmp_path / "three", options=sides)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("down", "across"), [(1, 1), (2, 2), (3, 2), (1, 5), (17, 19)])
def test_shrinking_gives_the_mean_of_each_block(down, across, channels):
    pixels = np.random.default_rng(down).integers(200, 256, (35, 41, channels), np.uint8)
    height, width = 35 // down, 41 // across
    blocks = pixels[: height * down, : width * across].reshape(height, down, width, across, -1)
    expected = np.floor(blocks.mean((1, 3)) + 0.5)
    np.testing.assert_array_equal(pictures.shrunk(pixels, down, across), expected)


def classes(folder, tmp_path, **options):
    options = {"train_folder": folder, "image_size": 8, **options}
    generate("classify_images", tmp_path / "data", options=options, overwrite=True)
    manifest = json.loads((tmp_path / "data/classify_images.manifest.json").read_text())
    count = sum(split["examples"] for split in manifest["splits"].values())
    return manifest["options"]["found"]["labels"], count


def test_an_open_file_is_read_and_left_open():
    stream = io.BytesIO(saved(UPRIGHT, "PNG"))
    assert (pictures.read(stream, 1)[..., 0] == GREY).all() and not stream.closed


def colour_png_of_16_bits(values):
    rows = b"".join(b"\0" + row.astype(">u2").repeat(3).tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(
    "stored",
    [
        lambda values: saved(Image.fromarray(values), "PNG"),
        lambda values: saved(Image.fromarray(values), "TIFF"),
        lambda values: values,
        colour_png_of_16_bits,
    ],
)
def test_twelve_bits_in_sixteen_get_a_warning(stored, caplog):
    pictures.read(stored(GREY.astype(np.uint16) * 257))
    pictures.read(saved(Image.fromarray(GREY // 16), "PNG"))
    assert not caplog.text
    pictures.read(stored(GREY.astype(np.uint16) * 17))
    assert "near black" in caplog.text


def test_datagen_warns_once_of_dark_pictures(folder, tmp_path, caplog):
    for number in range(20):
        Image.fromarray(GREY.astype(np.uint16) * 17).save(folder / f"dark/{number}.png")
    classes(folder, tmp_path, dev_folder=shutil.copytree(folder, tmp_path / "dev"))
    assert caplog.text.count("near black") == caplog.text.count("in the split: 20.") == 2


@pytest.mark.parametrize(
    "names", [("Training", "Testing"), ("train", "val"), ("seg_train", "seg_test", "extra")]
)
def test_splits_are_no_classes(folder, tmp_path, names):
    for name in names:
        shutil.copytree(folder, tmp_path / "all" / name)
    for problem in ("classify_images", "img2img_files"):
        with pytest.raises(UserError, match="are splits.*--dev_folder"):
            generate(problem, tmp_path, options={"train_folder": tmp_path / "all"})


def test_classes_may_be_named_like_splits(folder, tmp_path):
    for name in ("train", "test_tube"):
        shutil.copytree(folder / "dark", folder / name)
    assert classes(folder, tmp_path) == (["dark", "light", "test_tube", "train"], 12)


def test_composed_and_decomposed_names_are_one_class(folder, tmp_path):
    dev = shutil.copytree(folder, tmp_path / "dev")
    (folder / "dark").rename(folder / "caf\xe9")
    (dev / "dark").rename(dev / "cafe\u0301")
    assert classes(folder, tmp_path, dev_folder=dev) == (["caf\xe9", "light"], 12)


@pytest.mark.parametrize("target", [".", "..", "../..", "../light"])
def test_a_link_loop_gives_each_picture_once(folder, tmp_path, target):
    plain = list_folder(str(folder), pictures.EXTENSIONS)[0]
    UPRIGHT.save(tmp_path / "outside.png")
    for name in ("again", "and_again"):
        (folder / "dark" / name).symlink_to(target)
    assert list_folder(str(folder), pictures.EXTENSIONS)[0] == plain
    assert classes(folder, tmp_path) == (["dark", "light"], 6)


def test_a_linked_class_folder_is_read(folder, tmp_path):
    (folder / "dark").rename(tmp_path / "elsewhere")
    (folder / "dark").symlink_to(tmp_path / "elsewhere")
    assert classes(folder, tmp_path) == (["dark", "light"], 6)


def test_an_absurd_image_size_is_refused(folder, tmp_path):
    with pytest.raises(UserError, match="--image_size=100000 is above the limit of 4,096"):
        classes(folder, tmp_path, image_size=100_000)
