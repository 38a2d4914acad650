"""Finds the examples in users' folders of pictures: by class, side by side, or in two folders."""

import os
from collections.abc import Sequence

import numpy as np

from t2t_lite.readers import pictures, reading_log
from t2t_lite.utils.errors import UserError

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def pictures_in(folder: str) -> list[str]:
    """Other files are left out and counted."""
    if not os.path.isdir(folder):
        raise UserError(f"There is no folder {folder}. Check the path.")
    found, others = pictures.list_files(folder)
    for path in others:
        reading_log.note_skipped_file(path, "is not named like a picture")
    if not found:
        raise UserError(f"{folder} holds no picture ({', '.join(pictures.EXTENSIONS)}).")
    return found


def labelled(folder: str) -> list[tuple[str, str]]:
    """Each picture with its class, the name of its folder directly inside `folder`."""
    found = []
    for path in pictures_in(folder):
        label, slash, _ = os.path.relpath(path, folder).partition(os.sep)
        if not slash:
            raise UserError(
                f"{path} has no class. Put each picture in a folder named for its class."
            )
        found.append((path, label))
    labels = {label.lower() for _, label in found}
    if "train" in labels and labels <= _SPLIT_NAMES:
        raise UserError(
            f"The folders in {folder} are splits, not classes. Name each with its own flag: "
            "--train_folder, --dev_folder, --test_folder."
        )
    return found


def matched(inputs: str, targets: str) -> list[tuple[str, str]]:
    """Pairs of pictures that have the same name, apart from the extension."""
    sides: list[dict[str, str]] = [{}, {}]
    for by_name, folder in zip(sides, (inputs, targets), strict=True):
        for path in pictures_in(folder):
            name = os.path.splitext(os.path.relpath(path, folder))[0]
            if by_name.setdefault(name, path) != path:
                raise UserError(f"{by_name[name]} and {path} have one name. Keep one.")
    if alone := sorted(sides[0].keys() ^ sides[1].keys()):
        raise UserError(
            f"{(sides[0] | sides[1])[alone[0]]} has no partner of that name in "
            f"{targets if alone[0] in sides[0] else inputs} ({len(alone):,} such in all)."
        )
    return [(path, sides[1][name]) for name, path in sides[0].items()]


def read_pair(paths: Sequence[str], size: int, channels: int) -> list[np.ndarray]:
    """From two files, or from the left and right halves of one."""
    sides = [pictures.read(path, channels) for path in paths]
    if len(sides) == 1:
        half = sides[0].shape[1] // 2
        if not half:
            raise pictures.BadPictureError(paths[0], "is too narrow to hold two pictures")
        sides = [sides[0][:, :half], sides[0][:, -half:]]
    return [pictures.fitted(side, size, size, crop=False) for side in sides]
