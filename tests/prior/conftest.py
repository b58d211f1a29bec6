"""Sample photos, and a small VOC dataset of synthetic shapes."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

ANNOTATION = """<annotation>
  <size><width>96</width><height>72</height></size>
  <object>
    <name>{name}</name>
    <bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax><ymax>{ymax}</ymax></bndbox>
  </object>
</annotation>
"""


@pytest.fixture(scope="session")
def cat():
    return data.chelsea()


@pytest.fixture(scope="session")
def person_photo():
    return data.camera()[::2, ::2]


def make_sample(index):
    """Return a photo of a red disc or a blue square, its mask, and its class."""
    rng = np.random.default_rng(index)
    rows, columns = np.mgrid[:72, :96] - rng.integers((24, 24), (48, 72))[:, None, None]
    is_disc = index % 2 == 0
    mask = rows**2 + columns**2 < 20**2 if is_disc else np.maximum(abs(rows), abs(columns)) < 17
    colours = np.where(mask[..., None], (220, 40, 40) if is_disc else (40, 60, 220), (120, 130, 110))
    photo = (colours + rng.normal(0, 6, colours.shape)).clip(0, 255).astype(np.uint8)
    return photo, mask, "crème brûlée" if is_disc else "tile"


@pytest.fixture(scope="session")
def sample_factory():
    return make_sample


@pytest.fixture
def voc(tmp_path):
    """Photos 0-3 are for training, the first two with masks; 4 and 5 are for validation."""
    directory = tmp_path / "my voc"
    for part in ("Annotations", "JPEGImages", "SegmentationClass", "ImageSets/Main"):
        (directory / part).mkdir(parents=True)
    for index in range(6):
        photo, mask, name = make_sample(index)
        Image.fromarray(photo).save(directory / f"JPEGImages/{index}.jpg", quality=95)
        if index not in (2, 3):
            Image.fromarray(mask * np.uint8(1 + index % 2)).save(directory / f"SegmentationClass/{index}.png")
        (ymin, xmin), (ymax, xmax) = np.argwhere(mask).min(0) + 1, np.argwhere(mask).max(0) + 1
        text = ANNOTATION.format(name=name, xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        (directory / f"Annotations/{index}.xml").write_text(text, "utf-8")
    (directory / "ImageSets/Main/train.txt").write_text("0\n1\n2\n3\n")
    (directory / "ImageSets/Main/val.txt").write_text("4\n5\n")
    return directory
