"""Priors and `refine_logits` on a real GPU, beside the CPU. In bfloat16 the masks differ slightly."""

import numpy as np
import pytest
import torch
from skimage import data

import fastls
from fastls.metrics import overlap
from fastls.prior.training import train

pytestmark = pytest.mark.usefixtures("real_gpu")

BOX = fastls.Box(30, 0, 256, 170)
PROMPTS = {
    "none": {},
    "box": {"box": BOX},
    "boxes": {"boxes": [BOX, fastls.Box(65, 115, 250, 205)]},
    "points": {"points": [(130, 40), (60, 100)], "point_labels": [1, 0]},
}


@pytest.mark.parametrize("name", PROMPTS)
def test_dense_prior_matches_the_cpu(person_photo, name):
    expected = fastls.segment(person_photo, prior="dinov2", device="cpu", backend="numba", **PROMPTS[name]).mask
    mask = fastls.segment(torch.tensor(person_photo, device="cuda"), prior="dinov2", **PROMPTS[name]).mask
    assert mask.is_cuda and expected.any() and overlap(mask, expected).f1 > 0.97


def test_click_corrects_a_previous_result(person_photo):
    image = torch.tensor(person_photo, device="cuda")
    first = fastls.segment(image, box=BOX, prior="dinov2")
    second = fastls.segment(image, points=[(130, 40)], point_labels=[0], previous=first)
    assert first.mask[130, 40] and not second.mask[130, 40] and second.mask.any()


def test_batch_matches_single_photos(person_photo):
    photos = [person_photo, data.chelsea(), data.astronaut()[::2, ::2]]
    for photo, result in zip(photos, fastls.segment(photos, device="cuda", backend="cuda"), strict=True):
        assert overlap(result.mask, fastls.segment(photo, device="cuda", backend="cuda").mask).f1 > 0.97


def test_refined_logits_match_the_cpu():
    images = torch.tensor(data.astronaut()).permute(2, 0, 1)[None]
    logits = torch.nn.functional.avg_pool2d(images.float(), 16) / 16
    actual, expected = fastls.refine_logits(images.cuda(), logits.cuda()), fastls.refine_logits(images, logits)
    assert actual.is_cuda and len(expected.unique()) > 1
    assert np.mean(actual.cpu().numpy() == expected.numpy()) > 0.999


def test_prior_trained_on_the_gpu_runs_on_the_cpu(voc, tmp_path, sample_factory):
    output = train(voc, tmp_path / "prior", cache=tmp_path / "cache", device="cuda")
    photo, mask, name = sample_factory(4)
    result = fastls.segment(photo, prior=output, device="cpu")
    assert result.class_name == name and overlap(result.mask, mask).f1 > 0.95
