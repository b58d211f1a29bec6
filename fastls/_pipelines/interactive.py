"""Segmentation from prompts, without a prior: a first estimate, and then one local correction for each mark."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastls._core import ndimage
from fastls._core.arrays import to_host
from fastls._core.initial_contour import Box, Window
from fastls._core.prompts import BACKGROUND_SCRIBBLE, OBJECT_SCRIBBLE, Prompts
from fastls._core.resampling import upsample_linear
from fastls._core.tasks import Task
from fastls._pipelines.click_model import Mark, find_central_pixel
from fastls._pipelines.coarse_segmentation import Scribbles, compute_scribble_logits, get_box_in_window
from fastls._pipelines.corrections import apply_corrections, create_empty_result, paint_marks
from fastls._pipelines.cutout import refine_window_logits, segment_box
from fastls._pipelines.image_kind import ImageKind, classify_image
from fastls._pipelines.labels import LabelMerger
from fastls._pipelines.volume_box import compute_volume_box_logits
from fastls._pipelines.working_grid import get_window_shape
from fastls._preprocessing.image import PreparedImage
from fastls._preprocessing.rasterise import clip_box
from fastls._solver.options import Callback
from fastls._solver.result import Result

# A background scribble shorter than this fraction of the image's longest side is a click: it says where the mask is
# wrong, and not where the background is. Empirical.
_MIN_STROKE_LENGTH = 0.08
_MAX_OPPOSITE_COSINE = -0.5  # of the angle between two background pixels, seen from the object: 120°
_FINGERPRINT_SIZE = 8  # pixels along each axis


@dataclass(frozen=True, eq=False)
class PromptCache:
    """What a result was made from."""

    prompts: Prompts
    fingerprint: np.ndarray | None
    """A few of the image's pixels. It is None where reading them would only make the host wait for a GPU."""
    kind: ImageKind | None = None
    """It is kept from the first correction on, since classifying takes an eighth of a click's time."""


def _compute_fingerprint(prepared: PreparedImage) -> np.ndarray:
    steps = tuple(
        slice(size // (2 * _FINGERPRINT_SIZE), None, size // _FINGERPRINT_SIZE + 1) for size in prepared.shape
    )
    return to_host(prepared.image[steps]).copy()


def _split_scribbles(scribbles: np.ndarray | None) -> list[Mark]:
    """Return one mark for each connected scribble, with those on the object first."""
    if scribbles is None:
        return []
    marks = []
    for value in (OBJECT_SCRIBBLE, BACKGROUND_SCRIBBLE):
        labels = ndimage.label(scribbles == value, np.ones((3,) * scribbles.ndim))[0]
        components = ndimage.value_indices(labels, ignore_value=0).values()
        marks += [Mark(np.column_stack(index), value == OBJECT_SCRIBBLE) for index in components]
    return marks


def list_marks(prompts: Prompts) -> list[Mark]:
    clicks = [Mark(point[None], bool(label)) for point, label in zip(prompts.points, prompts.point_labels, strict=True)]
    return _split_scribbles(prompts.scribbles) + clicks


def _get_box_window(prepared: PreparedImage, box: Box | None) -> Window | None:
    return None if box is None else clip_box(box, prepared.shape).slices


def apply_marks(
    prepared: PreparedImage, result: Result, prompts: Prompts, callback: Callback | None = None, progress: bool = False
) -> Task[Result]:
    """Correct any single-object `result` until it satisfies the points and scribbles. If it does, return it."""
    box = _get_box_window(prepared, prompts.box)
    return apply_corrections(prepared, result, list_marks(prompts), 0, box, callback, progress)


def _segment_volume_box(prepared: PreparedImage, box: Box, callback: Callback | None, progress: bool) -> Task[Result]:
    box = clip_box(box, prepared.shape)
    grid, logits = compute_volume_box_logits(prepared, box.slices)
    logits = upsample_linear(prepared.backend.asarray(logits), get_window_shape(grid.window))
    allowed = get_box_in_window(box.slices, grid.window)
    return refine_window_logits(prepared, grid.window, logits, allowed, None, callback, progress)


def _select_surrounding_strokes(prepared: PreparedImage, marks: Sequence[Mark]) -> list[Mark]:
    """Return the long background scribbles if they lie on opposite sides of the object's, and otherwise none.

    Such strokes replace the image's border as the sample of the background, which can enlarge the object.
    """
    spacing = np.array(prepared.relative_spacing)
    min_length = _MIN_STROKE_LENGTH * np.multiply(prepared.shape, spacing).max()
    strokes = [
        mark
        for mark in marks
        if not mark.is_object and np.linalg.norm(np.ptp(mark.pixels, axis=0) * spacing) >= min_length
    ]
    if not strokes:
        return []
    centre = np.concatenate([mark.pixels for mark in marks if mark.is_object]).mean(axis=0)
    directions = (np.concatenate([mark.pixels for mark in strokes]) - centre) * spacing
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1)
    outermost = directions[(directions @ directions.mean(axis=0)).argmin()]
    return strokes if (directions @ outermost).min() < _MAX_OPPOSITE_COSINE else []


def _segment_scribbles(
    prepared: PreparedImage, marks: Sequence[Mark], callback: Callback | None, progress: bool
) -> Task[Result]:
    """Estimate the object from its `marks`, and from the background strokes if they surround it."""
    strokes = [mark for mark in marks if mark.is_object]
    strokes += _select_surrounding_strokes(prepared, marks)
    signs = prepared.backend.asarray(paint_marks(strokes, tuple(slice(0, size) for size in prepared.shape)))
    window, logits = compute_scribble_logits(prepared, Scribbles(signs > 0, signs < 0))
    return refine_window_logits(prepared, window, logits, signs[window] >= 0, signs[window] > 0, callback, progress)


def _segment_object(
    prepared: PreparedImage, prompts: Prompts, marks: list[Mark], callback: Callback | None, progress: bool
) -> Task[Result]:
    """Estimate one object from the box, else from the scribbles, else from the first click; then apply `marks`."""
    box, scribble_count = _get_box_window(prepared, prompts.box), len(marks) - len(prompts.points)
    if prompts.box is not None:
        if prompts.scribbles is not None and (prompts.scribbles[box] == BACKGROUND_SCRIBBLE).all():
            raise ValueError(f"scribbles mark the whole box {prompts.box} as background")
        segment_in_box = segment_box if len(prepared.shape) == 2 else _segment_volume_box
        result = yield from segment_in_box(prepared, prompts.box, callback, progress)
    elif len(prepared.shape) == 2 and any(mark.is_object for mark in marks[:scribble_count]):
        result = yield from _segment_scribbles(prepared, marks[:scribble_count], callback, progress)
    else:
        first = next(index for index, mark in enumerate(marks) if mark.is_object)
        # In a volume, the middle of a scribble is the seed, and the whole scribble then a correction.
        seed = Mark(find_central_pixel(marks[first].pixels)[None], True)
        marks = [seed, *(mark for index, mark in enumerate(marks) if index != first or len(mark.pixels) > 1)]
        result = create_empty_result(prepared)
    if result.stop_reason == "callback":
        return result
    return (yield from apply_corrections(prepared, result, marks, 0, box, callback, progress))


def assign_marks(marks: Sequence[Mark], boxes: Sequence[Box], index: int) -> list[Mark]:
    """Return the marks for `boxes[index]`. An object mark belongs to the nearest box, or the smallest that holds it."""

    def find_owner(mark: Mark) -> int:
        centre = mark.pixels.mean(axis=0) + 0.5
        distances = [np.linalg.norm(centre - centre.clip(box.low, box.high)) for box in boxes]
        return int(np.lexsort(([np.subtract(box.high, box.low).prod() for box in boxes], distances))[0])

    return [mark._replace(is_object=mark.is_object and find_owner(mark) == index) for mark in marks]


def _segment_boxes(
    prepared: PreparedImage, boxes: Sequence[Box], marks: list[Mark], callback: Callback | None, progress: bool
) -> Task[Result]:
    merger, inner = LabelMerger(prepared, boxes), prepared if callback else prepared.keep_results_on_backend()
    for index, box in enumerate(boxes):
        own_marks = assign_marks(marks, boxes, index)
        result = yield from _segment_object(inner, Prompts(box=box), own_marks, callback, progress)
        merger.add_result(result)
        if result.stop_reason == "callback":
            break
    return merger.build_result()


def _validate_previous(prepared: PreparedImage, prompts: Prompts, previous: Result) -> Prompts:
    """Check that `previous` belongs to the image, and return `prompts` with the box and scribbles that it inherits."""
    cache = previous._cache
    if (shape := tuple(previous._output.phi.shape)) != prepared.shape:
        raise ValueError(f"previous has shape {shape}, but the image's spatial shape is {prepared.shape}")
    if not isinstance(cache, PromptCache):
        if prompts.box is not None or prompts.boxes is not None or previous._output.label_index is not None:
            raise ValueError("previous is not from segment, so it must hold one object, and takes no box or boxes")
        return prompts
    if cache.fingerprint is not None and not np.array_equal(cache.fingerprint, _compute_fingerprint(prepared)):
        raise ValueError("previous is the result for an image with other pixel values: omit it for a new image")
    return prompts.inherit_from(cache.prompts)


def segment_without_prior(
    prepared: PreparedImage,
    prompts: Prompts,
    *,
    previous: Result | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Task[Result]:
    """Segment from validated `prompts`. If they extend those of `previous`, only the new marks are applied."""
    prompts = prompts if previous is None else _validate_previous(prepared, prompts, previous)
    marks, cache = list_marks(prompts), None if previous is None else previous._cache
    old = cache.prompts if isinstance(cache, PromptCache) else Prompts().validate_for_shape(prepared.shape)
    kind = cache.kind if isinstance(cache, PromptCache) else None
    if previous is not None and prompts.boxes is None and prompts.extends(old):
        kind = kind or classify_image(prepared)
        is_same_scribbles = np.array_equal(prompts.scribbles, old.scribbles)  # type: ignore[arg-type]
        start = len(marks) - len(prompts.points) + len(old.points) if is_same_scribbles else 0
        box = _get_box_window(prepared, prompts.box)
        result = yield from apply_corrections(
            prepared, replace(previous, n_iter=0), marks, start, box, callback, progress, kind
        )
    elif prompts.boxes is not None:
        if not prompts.boxes and any(mark.is_object for mark in marks):
            raise ValueError("boxes is empty, so the points and scribbles on an object belong to no box")
        result = yield from _segment_boxes(prepared, prompts.boxes, marks, callback, progress)
    elif prompts.box is None and not any(mark.is_object for mark in marks):
        raise ValueError("the points and scribbles mark no object: mark it with the label 1, or give a box")
    else:
        result = yield from _segment_object(prepared, prompts, marks, callback, progress)
    fingerprint = None if prepared.backend.is_gpu and not marks else _compute_fingerprint(prepared)
    # Unlike `replace`, this keeps the arrays that the result has already computed.
    object.__setattr__(result, "_cache", PromptCache(prompts, fingerprint, kind))
    return result
