"""Local corrections of a result by clicks and scribbles.

An object mark only adds pixels and a background mark only removes them, and the pixels that change are connected to
the mark. A mark that the mask already satisfies changes nothing, but constrains the marks after it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastls._core import ndimage
from fastls._core.arrays import to_host
from fastls._core.initial_contour import Window
from fastls._core.resampling import upsample_linear
from fastls._core.tasks import Task
from fastls._pipelines.click_model import (
    MAX_LOGIT,
    ClickFeatures,
    Mark,
    MarkGrid,
    load_layers,
    measure_depth,
    measure_size,
)
from fastls._pipelines.coarse_segmentation import shift_window
from fastls._pipelines.cutout import refine_window_logits
from fastls._pipelines.image_kind import ImageKind, classify_image
from fastls._pipelines.intensity_clicks import compute_change_logits
from fastls._pipelines.region_proposals import dilate, expand_bounds
from fastls._pipelines.seeded_growth import grow_object, is_flooded
from fastls._pipelines.working_grid import get_window_shape
from fastls._preprocessing.image import PreparedImage
from fastls._solver.options import Callback
from fastls._solver.output import LevelSetOutput
from fastls._solver.result import Result

_CONTEXT_CELL_COUNT = 5  # around the cells that change, for the level set's histograms; empirical
# A click this far from the mask, as a fraction of its size, may be on another object. Empirical.
_NEW_OBJECT_DISTANCE = 0.5
_MAX_CORRECTION_COUNT = 32  # bounds the time of one call: further marks are joined into one for each class


def create_empty_result(prepared: PreparedImage) -> Result:
    phi = prepared.backend.xp.ones(prepared.shape, np.float32)
    return Result(LevelSetOutput(phi, prepared.spacing, prepared.origin), 0, "vanished")


def paint_marks(marks: Sequence[Mark], window: Window) -> np.ndarray:
    """Return an int8 image of `window`: 1 under object marks and -1 under background marks. Later marks win."""
    signs = np.zeros(get_window_shape(window), np.int8)
    for mark in marks:
        pixels = mark.pixels - [side.start for side in window]
        signs[tuple(pixels[((pixels >= 0) & (pixels < signs.shape)).all(axis=1)].T)] = 1 if mark.is_object else -1
    return signs


def _predict_logits(
    prepared: PreparedImage, kind: ImageKind, mask: np.ndarray, mark: Mark, earlier: Sequence[Mark], box: Window | None
) -> tuple[Window, np.ndarray]:
    """Return a window around the pixels that `mark` changes, and each of its pixels' logit of being object."""
    click = MarkGrid(prepared, mask, mark, earlier, box)
    if kind == "scan" or (kind == "plain background" and click.object_size):
        logits = compute_change_logits(click)
    else:
        *_, (_, logits) = ClickFeatures(click).run_passes(load_layers("correction" if click.object_size else "first"))
    changed = click.select_change(logits)
    logits = np.where(click.target | changed, logits, -abs(logits)).clip(-MAX_LOGIT, MAX_LOGIT)
    window = click.grid.compute_pixel_window(expand_bounds(changed, _CONTEXT_CELL_COUNT))
    logits = upsample_linear(logits if mark.is_object else -logits, get_window_shape(click.grid.window))
    return window, np.ascontiguousarray(logits[shift_window(window, click.grid.window, -1)])


def _is_on_new_object(prepared: PreparedImage, mask: np.ndarray, mark: Mark) -> bool:
    if not mark.is_object or len(mark.pixels) > 1:
        return False
    return measure_depth(prepared, mask, mark) >= _NEW_OBJECT_DISTANCE * measure_size(prepared, mask)


def refine_correction(
    prepared: PreparedImage,
    result: Result,
    window: Window,
    logits: np.ndarray,
    marks: Sequence[Mark],
    box: Window | None,
    callback: Callback | None,
    progress: bool,
) -> Task[Result]:
    """Fit the `logits` of `window` to the image, and take from them the change that the last of `marks` asks for."""
    backend, is_object = prepared.backend, marks[-1].is_object
    old_phi = to_host(result._output.phi[window])
    old_mask, signs = old_phi < 0, paint_marks(marks, window)
    in_box = np.full(old_mask.shape, box is None)
    if box is not None:
        in_box[tuple(slice(max(side.start, 0), max(side.stop, 0)) for side in shift_window(box, window, -1))] = True
    if is_object:
        fixed = old_mask | (paint_marks(marks[-1:], window) > 0)
        allowed = fixed | (in_box & (signs >= 0))
    else:
        allowed = old_mask & (paint_marks(marks[-1:], window) == 0)
        fixed = allowed & (signs > 0)

    def merge_result(phi: np.ndarray, probability: np.ndarray, step: Result) -> Result:
        labels = ndimage.label((phi < 0) != old_mask, np.ones((3,) * phi.ndim))[0]
        is_kept = np.zeros(labels.max() + 1, bool)
        is_kept[labels[signs == (1 if is_object else -1)]] = True
        changed = is_kept[labels] & (labels > 0)
        # The pixels beside a change hold the sub-pixel position of the new boundary.
        is_taken = backend.asarray(dilate(changed) & ((phi < 0) == (old_mask ^ changed)))
        new_phi = backend.asarray(result._output.phi).copy()
        new_probability = (new_phi < 0) if result.probability is None else backend.asarray(result.probability)
        new_probability = new_probability.astype(np.float32)
        backend.xp.copyto(new_phi[window], backend.asarray(phi), where=is_taken)
        backend.xp.copyto(new_probability[window], backend.asarray(probability), where=is_taken)
        reason = step.stop_reason
        if reason == "vanished" and bool((new_phi < 0).any()):
            reason = "converged"
        return replace(
            result,
            _output=LevelSetOutput(new_phi, prepared.spacing, prepared.origin, result._output.ids),
            n_iter=result.n_iter + step.n_iter,
            stop_reason=reason,
            snake=None,
            _probability=new_probability,
        )

    def merge_step(step: Result) -> Result:
        return merge_result(to_host(step._output.phi), to_host(step.probability), step)

    if not (fixed | (allowed & (logits > 0))).any():
        empty = create_empty_result(prepared.crop(window))
        return merge_result(np.ones_like(old_phi), np.zeros(old_phi.shape, np.float32), empty)
    refined = yield from refine_window_logits(
        prepared.crop(window).keep_results_on_backend(),
        tuple(slice(0, size) for size in old_mask.shape),
        backend.asarray(logits),
        backend.asarray(allowed),
        backend.asarray(fixed),
        (lambda step: callback(merge_step(step))) if callable(callback) else callback,
        progress,
    )
    return merge_step(refined)


def _join_marks(marks: Sequence[Mark]) -> list[Mark]:
    groups = {side: [mark.pixels for mark in marks if mark.is_object == side] for side in (True, False)}
    return [Mark(np.concatenate(pixels), side) for side, pixels in groups.items() if pixels]


def apply_corrections(
    prepared: PreparedImage,
    result: Result,
    marks: Sequence[Mark],
    start: int = 0,
    box: Window | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    kind: ImageKind | None = None,
) -> Task[Result]:
    """Correct `result` by each of `marks[start:]` in turn. It grows beyond `box` only from a mark outside it."""
    marks, mask = list(marks), None
    index = correction_count = 0
    while start + index < len(marks):
        mask = to_host(result._output.phi < 0) if mask is None else mask
        earlier, mark = marks[: start + index], marks[start + index]
        index += 1
        if (mask[mark.pixel_index] == mark.is_object).all():
            continue
        if (correction_count := correction_count + 1) == _MAX_CORRECTION_COUNT:
            marks[start + index :] = _join_marks(marks[start + index :])
        kind = kind or classify_image(prepared)
        limit = box if box is None or paint_marks([mark], box).any() else None
        is_seed = (limit is None or not mask.any()) and _is_on_new_object(prepared, mask, mark)
        if region := grow_object(prepared, mark.pixels[0], kind, is_first=not mask.any()) if is_seed else None:
            window = region.grid.window
            logits = upsample_linear(region.logits.clip(-MAX_LOGIT, MAX_LOGIT), get_window_shape(window))
        else:
            window, logits = _predict_logits(prepared, kind, mask, mark, earlier, limit)
        was_flooded = result.stop_reason == "flooded"
        result = yield from refine_correction(
            prepared, result, window, logits, [*earlier, mark], limit, callback, progress
        )
        if result.stop_reason == "callback":
            break
        mask = to_host(result._output.phi < 0)
        if (region and region.is_flooded) or (was_flooded and is_flooded(mask)):
            result = replace(result, stop_reason="flooded")
    return result
