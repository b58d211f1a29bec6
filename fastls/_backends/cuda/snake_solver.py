"""Host code for kernels/snake.cu, in which one block takes a snake through its steps and convergence checks."""

import math
from collections.abc import Sequence

import cupy
import numpy as np

from fastls._backends.base import Backend
from fastls._backends.cuda.histograms import BIN_INDEX, HISTOGRAM_CONSTANTS, pack_bin_index
from fastls._backends.cuda.level_set_job import STATUS_CONSTANTS, Status
from fastls._backends.cuda.pipeline import Kernel, Pipeline, Stage, upload_constant
from fastls._backends.cuda.solver_state import get_stop_reason
from fastls._backends.cuda.structs import Struct, create_prelude, get_address, get_constants
from fastls._core.arrays import Array
from fastls._core.threads import raise_if_cancelled
from fastls._ops import snake, snake_solver
from fastls._ops.snake_solver import (
    FINAL_DT,
    SnakeProblem,
    compute_final_taps,
    compute_smoothing_taps,
    count_spare_points,
    grow_capacity,
)
from fastls._ops.solver import SolverOutput, SolverStopReason

_THREADS = 512
_WORK_ROWS = 7
# Steps in one launch, so that Ctrl-C is handled promptly and a display's watchdog does not fire.
_MAX_STEPS_PER_LAUNCH = 1000
# Buffers first hold a curve this many times as long as the image's border, so that they seldom have to grow.
_INITIAL_LENGTH_FACTOR = 4

_PHASE = Struct("Phase", dt="double", taps="const double*", tap_count="int", spare_count="int")
_SNAKE = Struct(
    "Snake",
    bin_index=BIN_INDEX,
    prior="const float*",
    allowed="const bool*",
    points="double*",  # all rows, then all columns, `stride` apart; then _WORK_ROWS rows of scratch space
    flips="unsigned char*",
    inside_bits="unsigned*",
    crossing_bits="unsigned*",
    changed_words="unsigned*",
    counts="Index*",  # the histogram of the inside, then that of the image
    differences="float*",
    output_phi="float*",
    output_mask="bool*",
    output_probability="float*",
    output_points="double*",
    phase=_PHASE,
    final_phase=_PHASE,
    initial_dt="double",
    point_spacing="double",
    row_spacing="double",
    column_spacing="double",
    tol="double",
    words_per_row="Index",
    stride="Index",
    step_limit="Index",
    pause_step="Index",
    # The resumable state: that of SnakeState in _backends/host/.
    step="Index",
    checked_step="Index",
    moved_count="Index",
    area="Index",
    capacity="Index",  # the host's buffer length, which bounds the point count; it may not exceed `stride`
    point_count="int",
    status="int",
)
_CONSTANTS = HISTOGRAM_CONSTANTS | STATUS_CONSTANTS | get_constants(snake, snake_solver) | {"THREADS": _THREADS}
_KERNELS = [Kernel("count_image"), Kernel("evolve", 1, _THREADS), Kernel("write_output")]
_PIPELINE = Pipeline("snake.cu", create_prelude([_SNAKE], _CONSTANTS), Stage(_SNAKE, _KERNELS), reads_back=True)


class SnakeState:
    def __init__(self, backend: Backend, problem: SnakeProblem) -> None:
        self.n_iter = self.area = 0
        self.stop_reason: SolverStopReason | None = None
        self.pause_step: int | None = None
        self.shape = height, width = problem.shape
        bin_index, point_count, words_per_row = problem.bin_index, problem.points.shape[1], width // 32 + 1
        bits = cupy.zeros((2, height * words_per_row), np.uint32)
        arrays = {
            "prior": problem.prior,
            "allowed": None if problem.allowed is None else cupy.ascontiguousarray(problem.allowed),
            "flips": cupy.zeros(problem.shape, np.uint8),
            "inside_bits": bits[0],
            "crossing_bits": bits[1],
            "changed_words": cupy.empty(bits.size, np.uint32),
            "counts": cupy.zeros(2 * bin_index.size, np.int64),
            "differences": cupy.empty(bin_index.size, np.float32),
        }
        self._references = list(arrays.values())
        final_taps = compute_final_taps(problem) if problem.dt > FINAL_DT else np.ones(1)
        self.record = _SNAKE.pack_record(
            **arrays,
            bin_index=pack_bin_index(bin_index, self._references),
            phase=self._pack_phase(problem.dt, compute_smoothing_taps(problem.alpha, problem.beta), problem),
            final_phase=self._pack_phase(FINAL_DT, final_taps, problem),
            initial_dt=problem.dt,
            point_spacing=problem.point_spacing,
            row_spacing=problem.relative_spacing[0],
            column_spacing=problem.relative_spacing[1],
            tol=problem.tol,
            words_per_row=words_per_row,
            step_limit=min(problem.step_limit, 1 << 62),
            capacity=point_count,
            point_count=point_count,
            status=Status.NEW,
        )
        border_length = 2 * np.dot(problem.shape, problem.relative_spacing)
        self._buffer: Array = cupy.asarray(np.ascontiguousarray(problem.points))
        self._reserve_points(int(_INITIAL_LENGTH_FACTOR * border_length / problem.point_spacing))

    def _pack_phase(self, dt: float, taps: np.ndarray, problem: SnakeProblem) -> bytes:
        self._references.append(upload_constant(taps, np.float64))
        spare_count = count_spare_points(dt, problem.point_spacing)
        return _PHASE.pack(dt=dt, taps=self._references[-1], tap_count=len(taps), spare_count=spare_count)

    def _reserve_points(self, min_stride: int = 0) -> None:
        """Grow the buffer if the next interval needs more than it holds. The kernel pauses until that is done."""
        (record,) = self.record
        point_count = int(record["point_count"])
        capacity = grow_capacity(int(record["capacity"]), point_count, int(record["phase"]["spare_count"]))
        if capacity > record["stride"]:
            buffer = cupy.empty((2 + _WORK_ROWS, max(2 * capacity, min_stride)), np.float64)
            buffer[:2, :point_count] = self._buffer[:2, :point_count]
            self._buffer, record["points"], record["stride"] = buffer, get_address(buffer), buffer.shape[1]

    def prepare_launch(self) -> bytes:
        """Return the job, with new output arrays."""
        self._reserve_points()
        self._output = SolverOutput(
            phi=cupy.empty(self.shape, np.float32),
            probability=cupy.empty(self.shape, np.float32),
            mask=cupy.empty(self.shape, bool),
            points=cupy.empty((self._buffer.shape[1], 2), np.float64),
        )
        for name in ("phi", "probability", "mask", "points"):
            self.record[f"output_{name}"] = get_address(getattr(self._output, name))
        self.record["pause_step"] = min(self.n_iter + _MAX_STEPS_PER_LAUNCH, self.pause_step or math.inf)
        return self.record.tobytes()

    def update(self, record: np.ndarray) -> None:
        self.record, self.n_iter, self.area = record, int(record["step"][0]), int(record["area"][0])
        self.stop_reason = get_stop_reason(record["status"][0])

    def read_output(self) -> SolverOutput:
        assert self._output.points is not None
        point_count = 0 if self.stop_reason == "vanished" else int(self.record["point_count"][0])
        return self._output._replace(points=self._output.points[:point_count])


create_state = SnakeState


def run_until_converged(states: Sequence[SnakeState]) -> None:
    while states:
        raise_if_cancelled()
        records = _PIPELINE.execute([(math.prod(state.shape), [[state.prepare_launch()]]) for state in states])
        for state, record in zip(states, records, strict=True):
            state.update(record)
        states = [state for state in states if state.stop_reason is None and state.n_iter != state.pause_step]
