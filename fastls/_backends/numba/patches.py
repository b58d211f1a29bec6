"""Nearest-cluster assignment as a matrix product, on register tiles of 16 patches by 6 clusters."""

import numpy as np

from fastls._backends.numba.jit import inline, kernel
from fastls._backends.numba.simd import cursor, mask_lanes
from fastls._backends.numba.transcendental import multiply_add
from fastls._core.threads import run_parallel
from fastls._ops.patches import LEVEL_OFFSET
from fastls._ops.primitives import Values, maximum, where

_PATCHES_PER_TILE = 16  # one vector
_CLUSTERS_PER_TILE = 6  # Their scores take 12 of AVX2's 16 registers, so none spills.
_MIN_PRODUCTS_PER_THREAD = 1 << 23  # empirical
_MAX_PRODUCTS_PER_CALL = 1 << 34  # bounds the latency of Ctrl-C; empirical


@inline
def _update_argmax(best: Values, products: Values, half_norms: np.ndarray, cluster: int) -> Values:
    scores = products - half_norms[cluster]
    return maximum(scores, best[0]), where(scores > best[0], cluster + 1, best[1])


@kernel
def _assign_rows(
    start: int,
    stop: int,
    levels: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    groups: np.ndarray,
    half_norms: np.ndarray,
    out: np.ndarray,
) -> None:
    width, length = out.shape[1], len(offsets)
    scratch = np.zeros((length + 1) * _PATCHES_PER_TILE, np.float32)
    tile, source = cursor(scratch, scratch), cursor(levels, scratch)
    zeros = tile[0]
    for row in range(start, stop):
        for x in range(0, width, _PATCHES_PER_TILE):
            pixels = mask_lanes(source + (rows[row] + x), width - x)
            for i in range(length):
                tile[i * _PATCHES_PER_TILE] = pixels[offsets[i]] - LEVEL_OFFSET
            best = zeros - np.inf, zeros
            for group in range(len(groups)):
                a = b = c = d = e = f = zeros
                for i in range(length):
                    patches = tile[i * _PATCHES_PER_TILE]
                    a = multiply_add(patches, groups[group, i, 0], a)
                    b = multiply_add(patches, groups[group, i, 1], b)
                    c = multiply_add(patches, groups[group, i, 2], c)
                    d = multiply_add(patches, groups[group, i, 3], d)
                    e = multiply_add(patches, groups[group, i, 4], e)
                    f = multiply_add(patches, groups[group, i, 5], f)
                for member, products in enumerate((a, b, c, d, e, f)):
                    best = _update_argmax(best, products, half_norms, group * _CLUSTERS_PER_TILE + member)
            tile[length * _PATCHES_PER_TILE] = best[1]
            for i in range(min(_PATCHES_PER_TILE, width - x)):
                out[row, x + i] = scratch[length * _PATCHES_PER_TILE + i]


def assign_clusters(
    levels: np.ndarray, rows: np.ndarray, width: int, offsets: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    out = np.empty((len(rows), width), np.uint16)
    # Pad the last group with copies of the last centre. Ties go to the lowest index, so no copy is selected.
    centres = np.pad(centres, ((0, -len(centres) % _CLUSTERS_PER_TILE), (0, 0)), mode="edge")
    groups = np.ascontiguousarray(centres.reshape(-1, _CLUSTERS_PER_TILE, len(offsets)).transpose(0, 2, 1))
    half_norms = (centres**2).sum(axis=1) / 2
    products_per_row = width * centres.size
    rows_per_batch = max(_MAX_PRODUCTS_PER_CALL // products_per_row, 1)
    for top in range(0, len(rows), rows_per_batch):
        batch = slice(top, top + rows_per_batch)
        arguments = (levels, rows[batch], offsets, groups, half_norms, out[batch])
        run_parallel(_assign_rows, len(rows[batch]), *arguments, grain=_MIN_PRODUCTS_PER_THREAD // products_per_row)
    return out
