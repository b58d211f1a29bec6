"""Backend selection, and agreement between the backends."""

import json
import sys
from importlib import import_module, resources

import numpy as np
import pytest

import fastls
from fastls import Box
from fastls._backends import get_unavailable_reason, select_backend
from fastls._backends.cuda import runtime
from fastls._core.arrays import to_device
from tests.shapes import add_noise, compute_f1, make_flower, make_loose_box

METHODS = [fastls.geodesic_active_contour, fastls.drlse, fastls.chan_vese]


def assert_matches_reference(result, reference):
    assert (result.n_iter, result.stop_reason) == (reference.n_iter, reference.stop_reason)
    np.testing.assert_array_equal(result.labels, reference.labels)
    np.testing.assert_allclose(result.phi, reference.phi, atol=1e-4)


def make_smooth_noise(shape, dtype=np.float32):
    return np.cumsum(np.random.default_rng(0).standard_normal(shape), axis=1).astype(dtype)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 70), (70, 1), (1, 1), (37, 53), (30, 130), (9, 14, 37)])
def test_backends_agree_on_odd_shapes(cuda, method, shape):
    image, box = make_smooth_noise(shape), Box(*(n // 6 for n in shape), *shape)
    reference, *others = (method(image, box, max_iter=45, backend=name) for name in ("numpy", "numba", "cuda"))
    for result in others:
        assert_matches_reference(result, reference)


@pytest.mark.parametrize(
    ("method", "shape", "dtype"),
    [
        (fastls.geodesic_active_contour, (37, 73), np.float64),
        (fastls.drlse, (37, 73), np.float32),
        (fastls.chan_vese, (37, 73), np.float32),
        (fastls.chan_vese, (8, 13, 36), np.float64),
    ],
)
def test_backends_agree_with_labels_colour_mask_and_spacing(cuda, method, shape, dtype):
    labels = np.zeros(shape, np.uint16)
    labels[..., :9, :20], labels[..., 3:, 20:] = 900, 4
    mask = make_smooth_noise(shape) > -3
    options = {"mask": mask, "spacing": (2.5, 1.3, 1)[-len(shape) :], "max_iter": 41}
    options |= {} if method is fastls.chan_vese else {"balloon": 0.5}
    image = make_smooth_noise((*shape, 3), dtype)
    reference, *others = (method(image, labels, backend=name, **options) for name in ("numpy", "numba", "cuda"))
    assert reference.phi.dtype == dtype and reference.mask.any() and not reference.mask[~mask].any()
    for result in others:
        assert_matches_reference(result, reference)


@pytest.mark.parametrize("shape", [(300, 1100), (70, 40, 40)])
def test_tile_skipping_and_threading_match_the_reference(shape):
    """The shapes span several words of activity flags per row, and have enough active cells for several strips."""
    image = make_smooth_noise(shape)
    initial_mask = np.random.default_rng(1).random([n // 10 for n in shape]) > 0.4
    initial_mask = np.kron(initial_mask, np.ones((10,) * len(shape), bool))
    results = [
        fastls.geodesic_active_contour(image, initial_mask, max_iter=40, backend=name) for name in ("numba", "numpy")
    ]
    assert_matches_reference(*results)


def measure_downloaded_bytes(call, trace_path):
    """Return the bytes that `call` copies to the host, from the emulator's counter or from a CUPTI trace."""
    import cupy

    if hasattr(cupy.ndarray, "from_memory"):
        with sys.modules["tests.emulator"].count_operations() as counts:
            call()
        return counts.downloaded_bytes
    profiler = pytest.importorskip("torch.profiler")
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        call()
        cupy.cuda.runtime.deviceSynchronize()
    profile.export_chrome_trace(str(trace_path))
    events = json.loads(trace_path.read_bytes())["traceEvents"]
    return sum(event["args"]["bytes"] for event in events if event.get("name", "").startswith("Memcpy DtoH"))


def test_gpu_arrays_stay_on_the_gpu(cuda, tmp_path):
    import cupy

    truth = make_flower(120)
    image, outputs = cupy.asarray(add_noise(truth)), []

    def segment_image():
        result = fastls.geodesic_active_contour(image, make_loose_box(truth.shape))
        outputs.extend([result.mask, result.labels, result.phi])

    assert measure_downloaded_bytes(image.get, tmp_path / "control.json") == image.nbytes
    assert measure_downloaded_bytes(segment_image, tmp_path / "trace.json") < truth.size
    assert all(isinstance(array, cupy.ndarray) for array in outputs)
    assert compute_f1(outputs[0], truth) > 0.98


def test_auto_uploads_host_arrays_from_1024_squared_values(cuda):
    quarter = np.broadcast_to(np.uint8(0), (512, 512))
    assert select_backend("auto", *[quarter] * 3, quarter[1:]).name == "numba"
    assert select_backend("auto", *[quarter] * 4).name == "cuda"
    assert select_backend("auto", np.eye(2), to_device(np.eye(2))).name == "cuda"


def test_tensor_inputs_give_tensor_outputs():
    torch = pytest.importorskip("torch")
    image = add_noise(make_flower(64))
    expected = fastls.geodesic_active_contour(image, make_loose_box(image.shape), backend="numba")
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        result = fastls.geodesic_active_contour(
            torch.tensor(image, device=device, requires_grad=True), make_loose_box(image.shape)
        )
        assert result.mask.device.type == result.phi.device.type == device and result.mask.dtype == torch.bool
        np.testing.assert_array_equal(result.mask.cpu(), expected.mask)


def test_precedence_is_keyword_then_context_then_environment(monkeypatch):
    image = np.zeros((4, 4))
    assert select_backend("auto", image).name == "numba"
    monkeypatch.setenv("FASTLS_BACKEND", "numpy")
    assert select_backend("auto", image).name == "numpy"
    with fastls.use_backend("numba"):
        assert (select_backend("auto", image).name, select_backend("numpy", image).name) == ("numba", "numpy")
    monkeypatch.setenv("FASTLS_BACKEND", "gpu")
    with pytest.raises(ValueError, match="FASTLS_BACKEND"):
        select_backend("auto", image)


def test_unavailable_backend_error_names_the_extra(monkeypatch, request):
    monkeypatch.setitem(sys.modules, "cupy", None)
    get_unavailable_reason.cache_clear()
    request.addfinalizer(get_unavailable_reason.cache_clear)
    with pytest.raises(fastls.BackendUnavailableError, match="cuda13"):
        fastls.chan_vese(np.eye(8), backend="cuda")


def test_out_of_memory_error_gives_the_requirement(cuda, monkeypatch):
    def raise_memory_error(shape, dtype):
        raise MemoryError("Out of memory allocating 4,096 bytes")

    monkeypatch.setattr("cupy.empty", raise_memory_error)
    with pytest.raises(MemoryError, match=r"4,096 bytes.*24 bytes a pixel.*\(8, 8\)"):
        fastls.chan_vese(np.eye(8), backend="cuda")


def get_prelude(file):
    """Return the generated declarations that `file` needs, for one specialisation."""
    name, float32 = file.removesuffix(".cu"), np.dtype(np.float32)
    host = import_module(
        "fastls._pipelines.coarse_cuda"
        if name == "coarse_segmentation"
        else f"fastls._backends.cuda.{'snake_solver' if name == 'snake' else name}"
    )
    if name == "level_set":
        return host.create_solver_prelude(float32, 2, "geodesic_step", False, host.select_tiling(2, float32, False, 1))
    getters = {
        "coarse_segmentation": lambda: host._PIPELINE._prelude,
        "edges": lambda: host._get_pipelines(float32, 2)["blur"]._prelude,
        "flood_fill": lambda: host._get_pipeline(float32)._prelude,
        "morphology": lambda: host._PRELUDES[2],
        "quantisation": lambda: host._get_pipeline("bins", float32)._prelude,
        "sampling": lambda: host._create_prelude(np.dtype(np.float32)),
        "snake": lambda: host._PIPELINE._prelude,
    }
    return getters[name]() if name in getters else getattr(host, "_PRELUDE", "")


@pytest.mark.parametrize(
    "file", sorted(f.name for f in resources.files("fastls.kernels").iterdir() if f.name.endswith(".cu"))
)
def test_nvrtc_compiles(cuda, file):
    """Each template instance is also compiled when a test first launches it."""
    pytest.importorskip("cuda.bindings")
    from tests.emulator.kernels import compile_with_nvrtc

    source = get_prelude(file) + runtime.read_source(file)
    compile_with_nvrtc(source, runtime.OPTIONS)
    with pytest.raises(AssertionError, match="undefined"):
        compile_with_nvrtc(source + "int broken = missing;", runtime.OPTIONS)
