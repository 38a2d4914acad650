"""The CMP facades (Tyleček and Šára, 2013), as paired by Isola et al. (2017)."""

from collections.abc import Iterable
from typing import Any

from t2t_lite.data_generators import image_utils
from t2t_lite.readers import downloads, picture_folders
from t2t_lite.utils import registry

_URL = "https://efrosgans.eecs.berkeley.edu/pix2pix/datasets/facades.tar.gz"


@registry.register_problem
class Img2imgFacades(image_utils.Image2ImageProblem):
    """From a map of a building's parts to its photo, 256 x 256; `_rev` for the other way."""

    image_shape = (256, 256)

    def generator(self, data_dir: Any, tmp_dir: Any, is_training: bool) -> Iterable[Any]:
        pattern = f"facades/{'train' if is_training else 'val'}/*.jpg"
        paths = downloads.fetch_members(tmp_dir, _URL, [pattern])
        pairs = (picture_folders.read_pair([path], 256, 3) for path in paths)
        return image_utils.pair_generator((parts, photo) for photo, parts in pairs)
