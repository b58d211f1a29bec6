"""The probabilistic snake: an explicit curve, driven by histograms of its inside and its outside."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fastls._core.arrays import Array
from fastls._core.geometry import trace_contours
from fastls._core.initial_contour import Box, Circle, InitialContour
from fastls._core.tasks import Task
from fastls._core.validation import validate_float
from fastls._models.coarse_to_fine import FineProblem, advance_on_lattice, get_lattice
from fastls._ops.initial_level_set import InitialLevelSet
from fastls._ops.polylines import compute_signed_area, resample_curve
from fastls._ops.snake_solver import SnakeProblem
from fastls._preprocessing.bin_index import FeatureLayer, build_bin_index, exclude_masked_pixels
from fastls._preprocessing.blurred_edges import compute_blurred_edge_prior
from fastls._preprocessing.features import Features, fit_features, load_probability
from fastls._preprocessing.image import PreparedImage, load_image
from fastls._preprocessing.initialisation import create_initial_level_set, inset_full_contour
from fastls._preprocessing.masking import exclude_padding, load_mask
from fastls._preprocessing.rasterise import get_polygon
from fastls._preprocessing.rays import sample_objects
from fastls._solver.batches import batched
from fastls._solver.evolution import run_evolution
from fastls._solver.level_set import compute_flood_area
from fastls._solver.options import REFINEMENT_TOL_FACTOR, Callback, SolverOptions
from fastls._solver.result import Result

# A component of a mask with less than this fraction of the largest one's area is ignored as noise.
_MIN_COMPONENT_FRACTION = 0.01


class _SnakeParameters(NamedTuple):
    alpha: float
    beta: float
    dt: float
    point_spacing: float
    tol: float


def _trace_outlines(initial: InitialLevelSet) -> list[np.ndarray]:
    """Return the outer boundaries of the components of `initial` as (N, 2) points, the largest first."""
    crop = initial.host_crop
    curves = trace_contours(np.float32(0.5) - crop, crop.astype(np.uint8))
    areas = np.array([compute_signed_area(curve.T) for curve in curves])
    areas /= areas[np.abs(areas).argmax()]
    origin = [side.start for side in initial.bounds]
    return [curves[index] + origin for index in np.argsort(-areas) if areas[index] > _MIN_COMPONENT_FRACTION]


def _create_initial_curve(polygon: np.ndarray | None, initial: InitialLevelSet, point_spacing: float) -> np.ndarray:
    """Return `polygon`, or else the boundary of `initial`, as evenly spaced (2, N) points of positive signed area."""
    if polygon is None:
        polygon, *others = _trace_outlines(initial)
        if others:
            raise ValueError(
                f"a snake is one curve, but init has several parts ({len(others) + 1}); use probabilistic_chan_vese"
            )
    spacing = np.array(initial.relative_spacing)[:, None]
    limits = -0.5 * spacing, (np.array(initial.shape)[:, None] - 0.5) * spacing
    curve = np.clip(resample_curve(polygon.T * spacing, point_spacing), *limits)
    return curve if compute_signed_area(curve) >= 0 else curve[:, ::-1]


def _solve_snake(
    prepared: PreparedImage,
    initial: InitialLevelSet,
    curve: np.ndarray,
    layers: list[FeatureLayer],
    prior: Array | None,
    parameters: _SnakeParameters,
    options: SolverOptions,
    can_flood: bool = False,
) -> Task[Result]:
    """Evolve `curve` within `initial.allowed`. `layers` is emptied, to free its memory."""
    xp, shape, allowed = prepared.backend.xp, prepared.shape, initial.allowed_mask
    if allowed is not None:
        layers[:] = [exclude_masked_pixels(layer, allowed) for layer in layers]
        prior = xp.ascontiguousarray(xp.where(allowed, np.float32(0) if prior is None else prior, np.float32(-1)))
    bin_index = build_bin_index(layers or [FeatureLayer(xp.ones(shape, np.uint16), 1)])
    layers.clear()
    step_limit = options.get_step_limit(prepared, parameters.dt)
    problem = SnakeProblem(
        shape,
        prepared.relative_spacing,
        curve,
        bin_index,
        prior,
        allowed,
        step_limit=step_limit,
        **parameters._asdict(),
    )
    ops, flood_area = prepared.backend.snake_solver, compute_flood_area(initial) if can_flood else None
    return run_evolution(ops, ops.create_state(prepared.backend, problem), prepared, options, flood_area=flood_area)


def _solve_on_lattice(
    parameters: _SnakeParameters,
    prepared: PreparedImage,
    initial: InitialLevelSet,
    layers: list[FeatureLayer],
    prior: Array | None,
    step: int,
) -> Task[Result]:
    curve = _create_initial_curve(_trace_outlines(initial)[0], initial, parameters.point_spacing)
    return _solve_snake(prepared, initial, curve, layers, prior, parameters, SolverOptions(tol=parameters.tol))


@batched
def probabilistic_snake(
    image: Array,
    init: InitialContour,
    *,
    features: Features = "auto",
    patch_size: int | None = None,
    n_clusters: int | None = None,
    bins: int | None = None,
    probability: Array | None = None,
    alpha: float = 0.35,
    beta: float = 0.25,
    dt: float = 2.0,
    point_spacing: float = 2.0,
    max_iter: int | None = None,
    tol: float = 3e-3,
    mask: Array | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    backend: str = "auto",
) -> Task[Result]:
    """Segment one object with a closed curve that learns histograms of its inside and its outside.

    Each point moves along its normal by `dt`·(P_in - P_out). For holes, several objects or volumes, use
    `probabilistic_chan_vese`.

    Parameters
    ----------
    image : array or list of arrays
        Shape (rows, cols[, channels]), of any real dtype: a NumPy, CuPy, torch or
        Dask array, or a Pillow, SimpleITK or nibabel image. A list is a batch; each per-image argument may then be a
        list too.
    init : Box, Circle, (N, 2) polygon or bool mask
        The initial curve, most of whose inside should be object.
    features : {"auto", "intensity", "patch", "pixelwise", "combined"} or None
        What the histograms count: colours; the k-means cluster of the patch around a pixel; or the cluster of each
        patch that covers a pixel, with the pixel's offset in it. "combined" is "pixelwise", overruled where a colour
        is decisive. "auto" is "combined", but "intensity" with a `probability`.
    patch_size : int, optional
        The odd side of a patch, in pixels. The default is 5.
    n_clusters, bins : int, optional
        The size of the patch dictionary, and the number of intensity bins along each channel. The defaults are 200,
        and 256 for grey or 16 for colour, or fewer if `init` is small.
    probability : float array of the image's spatial shape, optional
        Each pixel's prior probability of being object, such as a network's output. Its log odds are added to the
        histograms'. With "auto" features a 2-D map is first fitted to the local colours; with None it acts alone.
    alpha, beta : float
        The elasticity and the rigidity: how strongly each step shortens the curve, and straightens it.
    dt : float
        The step, in pixels, of a point at which |P_in - P_out| is 1.
    point_spacing : float
        The distance between points, in pixels. The curve is resampled after each step to keep it.
    max_iter : int, optional
        The maximum number of steps. By default the evolution runs until it converges.
    tol : float
        The curve has converged when its mean step is below `tol`·`dt`. 0 runs exactly `max_iter` steps.
    mask : bool array of the image's spatial shape, optional
        The pixels that the object may occupy. The values of the others are ignored, and may be NaN.
    spacing : sequence of float, optional
        A pixel's side along each spatial axis. Other lengths count the shortest side as one pixel.
    channel_axis : int, optional
        The axis of the channels. By default it is the last one, if `init` leaves it over and it is at most 4 long.
    callback : callable, optional
        Called with a `Result` after each step. Returning True stops the evolution.
    progress : bool
        Show a progress bar.
    backend : {"auto", "cuda", "numba", "numpy"}
        Where to compute. "auto" follows the array's device and size.

    Returns
    -------
    Result or list of Result
        Its arrays have the image's spatial shape and array type. `.snake` holds the curve's (N, 2) float64 (row, col)
        points, and `.probability` the float32 image of P_in.

    References
    ----------
    .. [1] Lindenhoff, Köhn, Rasmussen and Mikler, "Probabilistic Chan-Vese", poster, Technical University of Denmark.

    Examples
    --------
    >>> import numpy as np, fastls
    >>> image = np.zeros((60, 60))
    >>> image[10:50, 20:40] = 1
    >>> result = fastls.probabilistic_snake(image, fastls.Circle((30, 30), 8))
    >>> bool(result.mask[12:48, 22:38].all()), result.stop_reason
    (True, 'converged')
    """
    alpha = validate_float("alpha", alpha, at_least=0, at_most=1e6)
    beta = validate_float("beta", beta, at_least=0, at_most=1e6)
    dt, point_spacing = validate_float("dt", dt, above=0), validate_float("point_spacing", point_spacing, at_least=0.1)
    options = SolverOptions(max_iter, tol, dt, callback, progress)
    prepared = yield from load_image(
        image,
        init,
        backend=backend,
        channel_axis=channel_axis,
        spacing=spacing,
        in_memory=True,
        allows_nan=mask is not None,
    )
    shape = prepared.shape
    if len(shape) != 2:
        raise ValueError(f"a snake is a curve in a 2-D image, but image has shape {shape}; use probabilistic_chan_vese")
    if dt > max(np.multiply(shape, prepared.relative_spacing)) + 10:
        raise ValueError(f"dt is a step in pixels, and {dt:g} is longer than the image")
    prepared, allowed = yield from load_mask(prepared, mask)
    unmasked = create_initial_level_set(prepared, init, None)
    if (count := unmasked.object_count) > 1:
        raise ValueError(f"a snake is one curve, but init has several labels ({count}); use probabilistic_chan_vese")
    initial = inset_full_contour(unmasked)
    polygon = get_polygon(init, shape) if initial is unmasked else None
    create_curve = cache(partial(_create_initial_curve, polygon, initial, point_spacing))
    if not isinstance(init, Box | Circle):
        create_curve()  # It validates that there is one part. Otherwise a lattice may make it unnecessary.
    if allowed is not None:
        create_initial_level_set(prepared, init, allowed)  # It validates that they overlap.
        initial = replace(initial, allowed=allowed, known_area=None)
    prior = yield from load_probability(prepared, probability, features)
    has_prior = prior is not None
    if not has_prior:
        prepared, initial, _ = yield from exclude_padding(prepared, initial)
        prior = yield from compute_blurred_edge_prior(prepared, initial, (yield from sample_objects(prepared, initial)))
    fitted = yield from fit_features(
        prepared, initial, features, has_prior=has_prior, bins=bins, patch_size=patch_size, n_clusters=n_clusters
    )
    parameters = _SnakeParameters(alpha, beta, dt, point_spacing, tol)
    if has_prior:
        advanced, layers, step = FineProblem(initial, fitted.list_layers())
    else:
        solve = partial(_solve_on_lattice, parameters)
        advanced, layers, step = yield from advance_on_lattice(prepared, initial, fitted, prior, options, solve)
    if step == 1:
        curve = create_curve()
    else:
        cells = advanced.inside[get_lattice(shape, step)]
        outline = _trace_outlines(InitialLevelSet(advanced.xp, cells.shape, advanced.relative_spacing, cells))[0]
        curve = _create_initial_curve(outline * step + step // 2, initial, point_spacing)
        parameters = parameters._replace(tol=tol * REFINEMENT_TOL_FACTOR)
    del fitted
    return (yield from _solve_snake(prepared, initial, curve, layers, prior, parameters, options, not has_prior))
