"""The real backbones with the shipped heads."""

import numpy as np
import pytest
import torch
from skimage import data
from sklearn.datasets import load_sample_image

import fastls
from fastls import Box
from fastls._evaluation import evaluate
from fastls.metrics import overlap
from fastls.prior import store
from fastls.prior.boundary_network import estimate_iou
from fastls.prior.training.voc import read_split
from tests.shapes import add_noise, make_flower


@pytest.fixture(scope="module")
def default_result(person_photo):
    return fastls.segment(person_photo)


def test_main_object_is_segmented_and_classified(default_result):
    assert default_result.class_name == "person" and default_result.score > 0.6
    assert default_result.mask[110:150, 20:60].all()  # his coat
    assert not default_result.mask[:25].any() and not default_result.mask[:, 200:].any()
    assert default_result.mask[default_result.box.slices].sum() > 0.98 * default_result.mask.sum()


def test_object_of_unseen_class_is_segmented():
    photo = load_sample_image("flower.jpg")
    orange = photo[..., 0].astype(int) - photo[..., 1] > 25
    orange[370:] = False  # a second, blurred flower
    assert overlap(fastls.segment(photo).mask, orange).f1 > 0.9


def test_fragment_of_unseen_object_does_not_win():
    mask = fastls.segment(data.rocket()).mask
    assert mask[150:370, 322].all() and mask.mean() < 0.03


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_synthetic_object_is_segmented_completely(noise):
    assert overlap(fastls.segment(add_noise(make_flower(300), noise)).mask, make_flower(300)).f1 > 0.8


def test_box_keeps_the_holes_and_thin_parts_of_an_unknown_object():
    rows, columns = np.ogrid[:256, :256]
    wheel = abs(np.hypot(rows - 128, columns - 128) - 70) < 5
    wheel |= (np.minimum(abs(rows - 128), abs(columns - 128)) < 3) & (np.hypot(rows - 128, columns - 128) < 70)
    photo = np.where(wheel[..., None], data.chelsea()[:256, :256], data.grass()[:256, :256, None])
    result = fastls.segment(photo, box=(50, 50, 206, 206), prior="dinov2")
    assert overlap(result.mask, wheel).f1 > 0.9


def test_estimated_iou_falls_with_uncertainty_on_either_side():
    certain = torch.tensor([1.0] * 8 + [0.01] * 1000)
    assert estimate_iou(certain) == 1 and estimate_iou(certain / 3) == 0
    assert estimate_iou(0.75 * certain) == pytest.approx(0.75)
    assert estimate_iou(torch.cat([certain, torch.full((8,), 0.25)])) == pytest.approx(0.8)


@pytest.mark.parametrize("photo", [data.gravel(), data.brick(), np.full((60, 80, 3), 128, np.uint8), np.zeros((1, 1))])
def test_image_without_object_scores_low_and_warns(photo):
    with pytest.warns(UserWarning, match="no clear object"):
        assert fastls.segment(photo).score < 0.3


@pytest.mark.parametrize(("prior", "min_f1"), [("dinov2", 0.9), ("vgg16", 0.5)])
def test_box_prompt_selects_object(cat, person_photo, default_result, prior, min_f1):
    photo = np.hstack([cat[:256], np.dstack([person_photo] * 3)])
    box = Box(default_result.box.top - 4, 451, 256, 451 + default_result.box.right + 4)
    result = fastls.segment(photo, prior=prior, box=box)
    assert result.class_name == "person" and not result.mask[:, :451].any()
    assert overlap(result.mask[:, 451:], default_result.mask).f1 > min_f1


ARRAY_CONVERSIONS = {
    "floats to 1": lambda grey: grey / 255,
    "floats to 255": lambda grey: grey.astype(">f4"),
    "12 bits in 16": lambda grey: grey.astype(np.uint16) * 16,
    "RGBA, reversed strides": lambda grey: np.dstack([grey, grey, grey, 0 * grey + 255])[::-1].copy()[::-1],
    "torch": lambda grey: torch.tensor(grey),
}


@pytest.mark.parametrize("convert", ARRAY_CONVERSIONS.values(), ids=ARRAY_CONVERSIONS)
@pytest.mark.parametrize("method", [fastls.segment, fastls.dclsm])
def test_result_is_independent_of_array_type(person_photo, default_result, method, convert):
    image = convert(person_photo)
    mask = method(image).mask
    assert type(mask) is type(image)
    assert overlap(mask, (default_result if method is fastls.segment else method(person_photo)).mask).f1 > 0.99


@pytest.mark.parametrize("method", ["probabilistic_snake", "probabilistic_chan_vese"])
def test_dclsm_improves_on_predicted_box(person_photo, default_result, method):
    result = fastls.dclsm(person_photo, method=method)
    box = np.zeros(person_photo.shape, bool)
    box[result.box.slices] = True
    assert result.class_name == "person"
    assert overlap(result.mask, default_result.mask).f1 > overlap(box, default_result.mask).f1 + 0.05


def test_dclsm_gac_raises_precision_of_predicted_box(person_photo, default_result):
    """The box cuts through the coat, which a shrinking contour cannot recover, so F1 is tested on VOC instead."""
    result = fastls.dclsm(person_photo)
    box = np.zeros(person_photo.shape, bool)
    box[result.box.slices] = True
    assert result.class_name == "person"
    assert overlap(result.mask, default_result.mask).precision > overlap(box, default_result.mask).precision + 0.1


def test_dclsm_equals_gac_from_predicted_box(person_photo, backend):
    small = person_photo[::4, ::4]
    result = fastls.dclsm(small, device="cpu", backend=backend)
    parameters = {"sigma": 5, "alpha": 1e5, "advection": 1, "dt": 0.25, "max_iter": 320, "tol": 0}
    expected = fastls.geodesic_active_contour(small, result.box, **parameters, backend="numba").mask
    assert expected.any() and overlap(result.mask, expected).f1 > 0.995


def test_gpu_input_gives_gpu_mask(real_gpu, person_photo, monkeypatch):
    expected = fastls.dclsm(person_photo, device="cpu", backend="numba").mask
    with monkeypatch.context() as patch:
        for name in ("cpu", "numpy"):
            patch.setattr(torch.Tensor, name, None)
        mask = fastls.dclsm(torch.tensor(person_photo, device="cuda")).mask
    assert mask.is_cuda and overlap(mask, expected).f1 > 0.97


def test_scores_on_real_photos(data_dir):
    report = evaluate(read_split(data_dir / "voc", "val", 6, masked=True), ["vgg16", "dinov2"])
    f1 = {method: report.compute_means(method)["F1"] for method in report.scores}
    assert f1["dense prior, level set"] > 0.8 and f1["DCLSM"] > f1["LSM-baseline"]
    assert f1["DCLSM"] > f1["BBox-baseline"] + 0.05


def test_shipped_heads_fit_in_15_megabytes():
    assert sum(path.stat().st_size for path in store.SHIPPED_DIRECTORY.iterdir()) < 15e6


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": "resnet"}, FileNotFoundError, "dinov2, vgg16"),
        ({"prior": 3}, TypeError, "a name, a directory or a callable"),
        ({"device": "abacus"}, ValueError, "abacus"),
        ({"method": "drlse"}, ValueError, "'gac'"),
        ({"image": np.zeros((9, 9, 9))}, ValueError, "2-D photo"),
        ({"image": np.full((9, 9), np.nan)}, ValueError, "NaN"),
    ],
)
def test_invalid_arguments_raise(person_photo, options, error, message):
    with pytest.raises(error, match=message):
        fastls.dclsm(**{"image": person_photo} | options)
