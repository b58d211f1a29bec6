"""A window of an image, averaged over cells that are close to cubes and reduced to one channel, on the host."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fastls._core import ndimage
from fastls._core.arrays import Array, to_host
from fastls._core.initial_contour import Window
from fastls._core.resampling import reshape_for_axis
from fastls._preprocessing.image import PreparedImage

_MIN_SAMPLES_PER_CELL = 3  # along each axis; a larger cell is averaged from a strided sample of its pixels


def get_window_shape(window: Window) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in window)


def compute_mean_side(prepared: PreparedImage, window: Window) -> float:
    """Return the geometric mean of the sides of `window`, in units of a pixel's shortest side."""
    return math.prod(map(operator.mul, get_window_shape(window), prepared.relative_spacing)) ** (1 / len(window))


def resample_area(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Average the leading axes of `image` over `shape` cells that tile the same extent, as float32."""
    image = image.astype(np.float32, copy=False)
    for axis, cell_count in enumerate(shape):
        if cell_count != (size := image.shape[axis]):
            edges, pixels = np.linspace(0, size, cell_count + 1)[:, None], np.arange(size)
            overlaps = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(0)
            weights = (overlaps * (cell_count / size)).astype(np.float32)
            image = np.moveaxis(np.tensordot(weights, image, (1, axis)), 0, axis)
    return np.ascontiguousarray(image)


@dataclass(frozen=True)
class WorkingGrid:
    """Cells that tile `window`. Lengths on the grid are in units of the cell size that was requested."""

    window: Window
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    """A cell's sides. They exceed 1 where a pixel is larger than the requested size."""

    @classmethod
    def from_cell_size(cls, prepared: PreparedImage, window: Window, cell_size: float) -> "WorkingGrid":
        """Tile `window` with cells of about `cell_size`, in units of a pixel's shortest side."""
        pixel_shape = get_window_shape(window)
        lengths = np.multiply(pixel_shape, prepared.relative_spacing) / cell_size
        shape = np.rint(lengths + 1e-6).clip(1, pixel_shape).astype(int)
        return cls(window, tuple(shape.tolist()), tuple((lengths / shape).tolist()))

    def sample_image(self, image: Array) -> np.ndarray:
        """Return the cell means of a channels-last image, shifted and scaled into [-1, 1]."""
        steps = np.floor_divide(get_window_shape(self.window), np.multiply(self.shape, _MIN_SAMPLES_PER_CELL))
        strides = tuple(slice(step // 2, None, step) for step in steps.clip(1).tolist())
        pixels = to_host(image[self.window][strides])
        pixels = np.divide(pixels, 2, dtype=np.result_type(pixels.dtype, np.float32))
        pixels -= pixels[tuple(size // 2 for size in pixels.shape[:-1])].copy()
        pixels /= max(pixels.max(), -pixels.min()) or 1
        return resample_area(pixels, self.shape)

    def compute_centres(self, axis: int) -> np.ndarray:
        """Return the cells' centres along `axis`, in pixels from the low edge of the image."""
        side = self.window[axis]
        centres = side.start + (np.arange(self.shape[axis]) + 0.5) * (side.stop - side.start) / self.shape[axis]
        return reshape_for_axis(axis, len(self.shape), centres)

    def find_cells(self, pixels: np.ndarray) -> np.ndarray:
        """Return the indices of the cells that hold `pixels`, whose last axis has their coordinates in the image."""
        offsets = pixels - [side.start for side in self.window]
        return (2 * offsets + 1) * self.shape // np.multiply(get_window_shape(self.window), 2)

    def mark_cells(self, pixels: np.ndarray) -> np.ndarray:
        """Mark the cells that hold any of the (N, ndim) `pixels`."""
        cells, marks = self.find_cells(pixels), np.zeros(self.shape, bool)
        marks[tuple(cells[((cells >= 0) & (cells < self.shape)).all(axis=1)].T)] = True
        return marks

    def mark_window(self, window: Window) -> np.ndarray:
        """Mark the cells whose centres lie in a `window` of the image."""
        centres = map(self.compute_centres, range(len(window)))
        spans = ((at >= side.start) & (at <= side.stop) for at, side in zip(centres, window, strict=True))
        return reduce(np.logical_and, spans)

    def mark_sides(self, image_shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Mark the outermost cells where the image ends, and those beyond which it continues."""
        marks = np.zeros((2, *self.shape), bool)
        for axis, (side, size) in enumerate(zip(self.window, image_shape, strict=True)):
            marks[int(side.start > 0)].swapaxes(0, axis)[0] = True
            marks[int(side.stop < size)].swapaxes(0, axis)[-1] = True
        return marks[0], marks[1]

    def compute_pixel_window(self, cells: Window) -> Window:
        """Return the pixels of the image that a block of cells covers."""
        sides = zip(cells, self.window, get_window_shape(self.window), self.shape, strict=True)
        return tuple(
            slice(side.start + block.start * size // count, side.start - (-block.stop * size // count))
            for block, side, size, count in sides
        )

    def interpolate_from(self, source: "WorkingGrid", values: np.ndarray) -> np.ndarray:
        """Interpolate linearly from the cells of `source` to these. Beyond `source`'s window the result is 0."""
        for axis, (side, size) in enumerate(zip(source.window, source.shape, strict=True)):
            centres = self.compute_centres(axis).ravel()
            positions = ((centres - side.start) * size / (side.stop - side.start) - 0.5).clip(0, size - 1)
            weights = (1 - abs(positions[:, None] - np.arange(size))).clip(0)
            weights[(centres < side.start) | (centres > side.stop)] = 0
            values = np.moveaxis(np.tensordot(weights.astype(np.float32), values, (1, axis)), 0, axis)
        return np.ascontiguousarray(values)

    def blur(self, image: np.ndarray, sigma: float) -> np.ndarray:
        """Apply a Gaussian filter that is isotropic in space."""
        return ndimage.gaussian_filter(image, np.divide(sigma, self.spacing), output=np.float32, mode="nearest")


def project_channels(cells: np.ndarray, on_object: Array) -> np.ndarray:
    """Reduce channels-last `cells` to one channel: along the line from their mean to that of `cells[on_object]`."""
    if cells.shape[-1] == 1:
        return cells[..., 0]
    flat = cells.reshape(-1, cells.shape[-1])
    direction = cells[on_object].reshape(-1, cells.shape[-1]).mean(axis=0) - flat.mean(axis=0)
    return cells @ (direction / (np.linalg.norm(direction) or 1))
