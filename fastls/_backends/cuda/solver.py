"""The device-resident level-set loop: CUDA graphs of many rounds, with a host synchronisation after several graphs.

A round is CHECK_INTERVAL steps, a convergence check and a speed update. Its kernels read what to do from the job
table, so a graph depends on neither the images nor their state, and those of a finished image exit at once.
"""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from fastls._backends.cuda.graphs import capture_graph
from fastls._backends.cuda.level_set_job import SOLVER_JOB, Tiling
from fastls._backends.cuda.pipeline import count_blocks_per_job
from fastls._backends.cuda.runtime import THREADS, get_kernel
from fastls._backends.cuda.solver_state import LevelSetState
from fastls._core.threads import raise_if_cancelled
from fastls._ops.solver import CHECK_INTERVAL

# The rounds before the first synchronisation, which is what a cut-out needs, and their growth after each. A round of
# a finished image costs only empty launches, so overshooting is cheaper than synchronising often.
_FIRST_ROUND_COUNT, _ROUND_GROWTH = 16, 4
# Bounds the time to capture a graph, which is a few microseconds for each node.
_MAX_GRAPH_LAUNCHES = 640
# Cell updates between synchronisations, so that Ctrl-C is handled within about a second.
_MAX_QUEUED_CELL_STEPS = 1 << 38
# The kernels that scan every cell end with an atomic operation for each block, so each thread takes several cells.
_CELLS_PER_BLOCK = 4 * THREADS

create_state = LevelSetState


class _Kernels(NamedTuple):
    """What the states that share a graph have in common."""

    prelude: str
    tiling: Tiling
    update_kernels: tuple[str, ...]


class _Graph:
    """A captured sequence of rounds, with the job table that its kernels point to."""

    def __init__(self, kernels: _Kernels, round_count: int, job_count: int, tile_blocks: int, cell_blocks: int) -> None:
        self.table = cupy.empty(job_count * SOLVER_JOB.dtype.itemsize, np.uint8)

        def bind_kernel(name: str, *arguments: np.int32) -> tuple[Any, ...]:
            blocks, threads = (tile_blocks, kernels.tiling.thread_count) if arguments else (cell_blocks, THREADS)
            return (
                get_kernel("level_set.cu", name, kernels.prelude),
                (blocks, job_count),
                (threads,),
                (self.table, *arguments),
            )

        steps = [bind_kernel("advance", np.int32(index)) for index in range(CHECK_INTERVAL // kernels.tiling.steps)]
        updates = [bind_kernel(name) for name in kernels.update_kernels]
        one_round = [*steps, bind_kernel("check_convergence"), *updates]
        launches = [bind_kernel("initialise"), *updates, *one_round * round_count, bind_kernel("write_output")]

        def queue_kernels() -> None:
            for function, *arguments in launches:
                function(*arguments)

        self.graph = capture_graph(queue_kernels)


@lru_cache(maxsize=64)
def _get_graph(device: int, thread: int, kernels: _Kernels, *sizes: int) -> _Graph:
    """Each thread has its own graphs, since a job table is in use until the next synchronisation."""
    return _Graph(kernels, *sizes)


def _round_up(count: int, base: int = 2) -> int:
    """Return the smallest power of `base` that is at least `count`, so that few graphs serve all sizes."""
    power = 1
    while power < count:
        power *= base
    return power


def _count_remaining_rounds(state: LevelSetState) -> int:
    """Bound the rounds to the step limit or the pause. Reinitialisation takes one, and each check ends one."""
    schedule = state.schedule
    steps = min(schedule.step_limit, state.pause_step or schedule.step_limit) - state.n_iter
    interval = max(min(schedule.check_interval, steps), 1)
    rounds_per_interval = -(-interval * schedule.substep_count // CHECK_INTERVAL)
    return (state.n_iter == 0) + max(-(-steps // interval), 1) * rounds_per_interval


def _launch_rounds(kernels: _Kernels, states: list[LevelSetState], round_count: int) -> _Graph:
    round_count = min(round_count, max(map(_count_remaining_rounds, states)))
    cell_steps = CHECK_INTERVAL * sum(state.grid.size for state in states)
    round_count = min(round_count, max(_MAX_QUEUED_CELL_STEPS // cell_steps, 1))
    launches_per_round = CHECK_INTERVAL // kernels.tiling.steps + 1 + len(kernels.update_kernels)
    graph_rounds = min(_round_up(round_count), _round_up(_MAX_GRAPH_LAUNCHES // launches_per_round + 1) // 2)
    job_count = _round_up(len(states), 4)
    tile_count = _round_up(max(math.prod(state.grid.tile_counts) for state in states))
    cell_blocks = _round_up(-(-max(state.grid.size for state in states) // _CELLS_PER_BLOCK))
    block_counts = (count_blocks_per_job(count, job_count) for count in (tile_count, cell_blocks))
    graph = _get_graph(
        cupy.cuda.runtime.getDevice(), threading.get_ident(), kernels, graph_rounds, job_count, *block_counts
    )
    graph.table.set(np.frombuffer(b"".join(state.job for state in states).ljust(graph.table.size, b"\0"), np.uint8))
    for _ in range(-(-round_count // graph_rounds)):
        graph.graph.launch()
    return graph


def _read_jobs(graph: _Graph, states: list[LevelSetState]) -> None:
    records = graph.table[: len(states) * SOLVER_JOB.dtype.itemsize].get().view(SOLVER_JOB.dtype)
    for index, progress in enumerate(zip(records["status"].tolist(), records["substep"].tolist(), strict=True)):
        states[index].update(records[index : index + 1], *progress)


def run_until_converged(states: Sequence[LevelSetState]) -> None:
    groups: dict[_Kernels, list[LevelSetState]] = {}
    total_cell_count = sum(state.grid.size for state in states)
    for state in states:
        state.start(total_cell_count)
        groups.setdefault(_Kernels(state.grid.create_prelude(), state.grid.tiling, state.update_kernels), []).append(
            state
        )
    round_count = _FIRST_ROUND_COUNT
    while groups:
        raise_if_cancelled()
        graphs = [_launch_rounds(kernels, group, round_count) for kernels, group in groups.items()]
        for graph, group in zip(graphs, groups.values(), strict=True):
            _read_jobs(graph, group)
        # The images that still run get the blocks of those that have finished.
        groups = {
            kernels: running
            for kernels, group in groups.items()
            if (running := [state for state in group if state.is_running])
        }
        round_count *= _ROUND_GROWTH
