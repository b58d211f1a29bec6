"""The benchmarks of `benchmarks.validate_gpu`: whole public calls on a GPU, each beside its peers.

A case is a function that yields `Comparison`s. With `is_tiny`, it shrinks its inputs to suit the emulator.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

import fastls
from benchmarks import dropins, labelled, peers
from fastls import Box, Circle
from fastls._core.arrays import to_device, to_host
from fastls.metrics import overlap
from tests.cells import make_cells
from tests.shapes import add_noise, make_flower, make_loose_box

BATCH_SIZE = 496  # The size of the test set of Kristiadi and Pranowo (2017).
NUMBA_SUBSET_SIZE = 40
GAC_STEP_COUNT = 80
TINY_STRIDE = 8


def compute_f1(actual, expected):
    """Return the mean F1 of two masks, or of two lists of masks up to the length of the shorter list."""
    pairs = zip(actual, expected, strict=False) if isinstance(actual, list) else [(actual, expected)]
    return float(np.mean([overlap(to_host(first), to_host(second)).f1 for first, second in pairs]))


def compute_agreement(actual, expected):
    """Return the fraction of values that are equal, to within 1e-4."""
    return float(np.mean(np.abs(to_host(actual).astype(np.float32) - to_host(expected)) <= 1e-4))


@dataclass
class Comparison:
    """Calls that do the same work. The first is the subject: the others are timed and checked against it."""

    name: str
    calls: dict[str, Callable]
    targets: dict[str, float] = field(default_factory=dict)
    """The required speed-up of the subject over some of the other calls."""
    score: Callable = compute_f1
    min_score: float = 0.99
    time_scales: dict[str, float] = field(default_factory=dict)
    """The factor that extrapolates the time of a call that processes only a subset."""
    note: str = ""
    min_seconds: float = 0.25


def segment_box(image, box, **options):
    return fastls.segment(image, box=box, **options)


METHODS = {
    "cutout": segment_box,
    "probabilistic_snake": fastls.probabilistic_snake,
    "probabilistic_level_set": fastls.probabilistic_chan_vese,
    "gac_converged": fastls.geodesic_active_contour,
    "chan_vese": fastls.chan_vese,
}


def compute_masks(method, image, init, backend, **options):
    result = method(image, init, backend=backend, **options)
    return [item.mask for item in result] if isinstance(result, list) else result.mask


def repeat_to_length(items, length):
    return list(itertools.islice(itertools.cycle(items), length))


def load_photos(method_name, count, is_tiny):
    """Return up to `count` VOC photos and their initial contours: the true box, or a circle at its centre."""
    examples = list(itertools.islice(labelled.load_voc("val"), 2 if is_tiny else count))
    stride = TINY_STRIDE if is_tiny else 1
    images = [np.ascontiguousarray(example.image[::stride, ::stride]) for example in examples]
    boxes = [Box(*np.divide(example.init, stride)) for example in examples]
    if not method_name.startswith("probabilistic"):
        return images, boxes
    return images, [Circle(np.add(b.low, b.high) / 2, 0.25 * np.subtract(b.high, b.low).min()) for b in boxes]


def compare_gac_steps(count, side, is_tiny):
    """The peers start with φ, the edge map and its gradient on the device, and return φ without a threshold."""
    data_directory = labelled.get_data_directory()
    if side:
        images = [dropins.make_mosaic(data_directory, 64 if is_tiny else side)]
    else:
        images = list(itertools.islice(dropins.load_grey_photos(data_directory), min(count, NUMBA_SUBSET_SIZE)))
    if is_tiny:
        count, images = min(count, 2), [image[:64, :64] for image in images]
    images = [image.astype(np.float32) for image in images]
    edge_maps = [peers.compute_edge_map(image).astype(np.float32) for image in images]
    box = make_loose_box(images[0].shape)
    phi = np.tile(peers.make_box_phi(images[0].shape, box).astype(np.float32), (count, 1, 1))
    peer_arguments = phi, np.stack(repeat_to_length(edge_maps, count)), GAC_STEP_COUNT
    compile_peer = cache(lambda compile_function: compile_function(*peer_arguments))

    def upload(arrays):
        uploaded = [to_device(array) for array in repeat_to_length(arrays, count)]
        return uploaded if count > 1 else uploaded[0]

    def compare_last_masks(actual, expected):
        if isinstance(expected, list) or expected.ndim == 2:
            return compute_f1(*(masks[-1] if count > 1 else masks for masks in (actual, expected)))
        return compute_f1(actual[-1] if count > 1 else actual, to_host(expected[-1]) < 0)

    options = peers.DCLSM_PARAMETERS | {"max_iter": GAC_STEP_COUNT, "tol": 0}
    evolve = partial(compute_masks, fastls.geodesic_active_contour, upload(images), box, "cuda", **options)
    yield Comparison(
        f"gac_steps/{count}x{'x'.join(map(str, images[0].shape))}",
        {
            "cuda": partial(evolve, edges=upload(edge_maps)),
            "cuda with edge map": evolve,
            "jax.jit": lambda: compile_peer(peers.compile_jax_gac)(),
            "torch.compile": lambda: compile_peer(peers.compile_torch_gac)(),
        },
        {"jax.jit": 2, "torch.compile": 2},
        compare_last_masks,
        min_score=0.9 if is_tiny else 0.99,
    )


def compare_dropins(is_tiny):
    def call_function(module_name, name, args, kwargs):
        return getattr(import_module(module_name), name)(*args, **kwargs)

    # An even number of steps leaves cuCIM's global order of smoothing operators as it was.
    step_counts = {dropins.GAC: 80, dropins.ACWE: 80, "chan_vese": 200, dropins.EDGES: 0}
    modules = {"cuda": "fastls.skimage", "cuCIM": "cucim.skimage.segmentation"}
    for side, target in {32: 10}.items() if is_tiny else {512: 10, 4096: 3}.items():
        image = to_device(dropins.make_mosaic(labelled.get_data_directory(), side).astype(np.float32))
        for name, step_count in step_counts.items():
            arguments = dropins.make_arguments(name, image, 2 if is_tiny else step_count)
            calls = {label: partial(call_function, module, name, *arguments) for label, module in modules.items()}
            # cuCIM rounds differently, which can decide a tie.
            yield Comparison(
                f"dropins/{name}/{side}", calls, {"cuCIM": target}, compute_agreement, min_score=0.999, min_seconds=0.1
            )


def compare_with_numba(name, is_tiny):
    """Numba has two threads. "cuda" starts and ends in device memory, and "cuda from host" in host memory."""
    images, contours = load_photos(name, NUMBA_SUBSET_SIZE, is_tiny)
    batch_size = 3 if is_tiny else BATCH_SIZE
    has_targets = name not in ("gac_converged", "chan_vese")
    run = partial(compute_masks, METHODS[name])
    calls = {
        "cuda": partial(run, to_device(images[0]), contours[0], "cuda"),
        "cuda from host": partial(run, images[0], contours[0], "cuda"),
        "numba": partial(run, images[0], contours[0], "numba"),
    }
    yield Comparison(f"{name}/1", calls, {"numba": 5} if has_targets else {})
    batch, batch_contours = repeat_to_length(images, batch_size), repeat_to_length(contours, batch_size)
    calls = {
        "cuda": partial(run, list(map(to_device, batch)), batch_contours, "cuda"),
        "cuda from host": partial(run, batch, batch_contours, "cuda"),
        "numba": partial(run, images, contours, "numba"),
    }
    yield Comparison(
        f"{name}/{batch_size}",
        calls,
        {"numba": 50} if has_targets else {},
        time_scales={"numba": batch_size / len(images)},
        note=f"The batch repeats {len(images)} photos. Numba is timed on those, and its time is scaled up.",
    )


def provide_vgg16_weights():
    """Return a note if the pretrained weights are not cached, after substituting random ones."""
    import torch
    from safetensors.torch import save_file
    from torchvision.models.vgg import cfgs, make_layers

    try:
        fastls.dclsm(np.eye(32, dtype=np.float32), device="cpu", backend="numpy")
        return ""
    except OSError:
        torch.manual_seed(0)
        layers = make_layers(cfgs["D"])
        for name, parameter in layers.named_parameters():
            (torch.nn.init.kaiming_normal_ if name.endswith("weight") else torch.nn.init.zeros_)(parameter)
        os.environ["FASTLS_BACKBONES"] = tempfile.mkdtemp()
        path = Path(os.environ["FASTLS_BACKBONES"], "vgg16.tv_in1k", "model.safetensors")
        path.parent.mkdir()
        save_file(layers.state_dict(prefix="features."), path)
        return "Random backbone weights: the network's time is real, but its box is arbitrary."


def compare_table2(is_tiny):
    from benchmarks.table2_models import IMPLEMENTATIONS, MODELS, PHOTOS

    note = provide_vgg16_weights()
    photo = np.ascontiguousarray(PHOTOS[0][::TINY_STRIDE, ::TINY_STRIDE]) if is_tiny else PHOTOS[0]
    for model in reversed(MODELS):
        calls = {}
        for label in ("Full-GPU", "GPU-CPU", "CPU", "CPU-Numpy"):
            device, backend = IMPLEMENTATIONS[label]
            calls[label] = partial(MODELS[model], photo, "cpu" if is_tiny else device, backend)
        targets = {"CPU-Numpy": 100, "GPU-CPU": 1} if model == "DCLSM" else {}
        yield Comparison(f"table2/{model}", calls, targets, min_score=0.98, note=note * (model != "LSM-baseline"))


def list_crossover_calls(shape):
    """Return each public method on a synthetic image of `shape`, as a function of no arguments."""
    side, ndim = shape[0], len(shape)
    truth = make_flower(side, ndim)
    image, cells = add_noise(truth), make_cells(shape, diameter=min(21, side // 3))[0]
    circle, box = Circle((0.48 * side,) * ndim, 0.18 * side), Box(*(0.15 * side,) * ndim, *(0.81 * side,) * ndim)
    seed = np.int64(circle.centre)
    methods = {
        **{name: partial(method, image, circle if "prob" in name else box) for name, method in METHODS.items()},
        "drlse": partial(fastls.drlse, image, make_loose_box(shape), max_iter=100),
        "point": partial(fastls.segment, image, points=[seed]),
        "click": partial(fastls.segment, image, box=box, points=[seed], point_labels=[0]),
        "threshold": partial(fastls.segment_threshold, image, circle, lower=0.5),
        "instances": partial(fastls.segment_instances, cells),
        "multiphase": partial(fastls.segment_multiphase, image + 1, 2),
    }
    calls = {name: lambda method=method: method().mask for name, method in methods.items()}
    calls["signed_distance"] = partial(fastls.compute_signed_distance, truth)
    calls["travel_time"] = lambda: fastls.compute_travel_time(abs(image) + 0.1, circle) < side
    for name, step_count in {dropins.GAC: 20, dropins.ACWE: 20, "chan_vese": 20, dropins.EDGES: 0}.items():
        if ndim == 2 or name != "chan_vese":
            args, kwargs = dropins.make_arguments(name, image, step_count)
            calls[f"skimage.{name}"] = partial(getattr(import_module("fastls.skimage"), name), *args, **kwargs)
    if ndim == 3:
        del calls["probabilistic_snake"]
    else:
        logits = np.float32(truth[None, None, 4::8, 4::8]) * 6 - 3
        calls["refine_logits"] = partial(fastls.refine_logits, image[None, None], logits)
    return calls


def compare_crossover(is_tiny):
    """Host arrays on both backends, with Numba on every core: the data for the threshold of `backend="auto"`."""

    def call_on_backend(call, backend):
        with fastls.use_backend(backend):
            return call()

    def compare(name, call, **options):
        calls = {backend: partial(call_on_backend, call, backend) for backend in ("cuda", "numba")}
        return Comparison(f"crossover/{name}", calls, min_seconds=0.03, **options)

    shapes = [(side, side) for side in (128, 256, 512, 1024, 2048)] + [(64, 64, 64), (128, 128, 128)]
    for shape in [(32, 32)] if is_tiny else shapes:
        for name, call in list_crossover_calls(shape).items():
            yield compare(f"{name}/{'x'.join(map(str, shape))}", call, score=compute_agreement)
    for name, count in itertools.product(
        ("gac_converged", "cutout", "probabilistic_snake"), [2] if is_tiny else [1, 24]
    ):
        photos, contours = load_photos(name, count, is_tiny)
        yield compare(f"{name}/{count} photos", partial(compute_masks, METHODS[name], photos, contours, "auto"))


def compare_command_line(is_tiny):
    """`fastls segment photo.jpg --box ...` in a new process, with warm kernel caches."""
    directory = Path(tempfile.mkdtemp())
    (image, *_), (box, *_) = load_photos("cutout", 1, is_tiny)
    Image.fromarray(image).save(directory / "photo.jpg", quality=95)

    def run_command(backend):
        output_path = directory / f"{backend}.png"
        output_path.unlink(missing_ok=True)
        arguments = ["--box", ",".join(str(round(value)) for value in box), "--backend", backend, "-o", output_path]
        subprocess.run([sys.executable, "-m", "fastls", "segment", directory / "photo.jpg", *arguments], check=True)
        return np.asarray(Image.open(output_path)) > 0

    backends = {"cuda": "numpy" if is_tiny else "cuda", "numba": "numba"}
    yield Comparison("command_line", {label: partial(run_command, backend) for label, backend in backends.items()})


def list_profiled_calls(is_tiny):
    """Yield each method on one photo and on a batch, for per-kernel times."""
    fixed_steps = partial(fastls.geodesic_active_contour, **peers.DCLSM_PARAMETERS, max_iter=GAC_STEP_COUNT, tol=0)
    for name, method in ({"gac_steps": fixed_steps} | METHODS).items():
        images, contours = load_photos(name, NUMBA_SUBSET_SIZE, is_tiny)
        images = list(map(to_device, images))
        for size, arguments in {1: (images[0], contours[0]), len(images): (images, contours)}.items():
            calls = {"cuda": partial(compute_masks, method, *arguments, "cuda")}
            note = "The profiler is attached, which slows launches."
            yield Comparison(f"profile/{name}/{size}", calls, note=note, min_seconds=0.01)


def list_sanitizer_calls(is_tiny):
    """Yield short runs of each method, on shapes that are no multiple of a tile."""
    image, volume = add_noise(make_flower(70))[:, :61], add_noise(make_flower(21, 3))
    colour = (np.dstack([image, image, 1 - image]).clip(0, 1) * 255).astype(np.uint8)
    box, calls = Box(9, 9, 60, 57), {}
    for name, method in METHODS.items():
        options = {} if name == "cutout" else {"max_iter": 20}
        calls[name] = partial(compute_masks, method, [colour, colour[:63]], box, "cuda", **options)
    calls["volume"] = lambda: fastls.chan_vese(volume, make_loose_box(volume.shape), max_iter=6, backend="cuda").phi
    pixels = to_device(image)
    calls["drlse"] = partial(fastls.drlse, pixels, box, max_iter=20)
    calls["instances"] = partial(fastls.segment_instances, pixels)
    calls["signed_distance"] = partial(fastls.compute_signed_distance, to_device(volume > 0.5))
    calls["travel_time"] = partial(fastls.compute_travel_time, abs(pixels) + 0.1, box)
    for name in (dropins.GAC, dropins.ACWE, "chan_vese", dropins.EDGES):
        args, kwargs = dropins.make_arguments(name, pixels, 2)
        calls[f"skimage.{name}"] = partial(getattr(import_module("fastls.skimage"), name), *args, **kwargs)
    yield Comparison("sanitizer", calls)


CASES = {
    "gac_photo": partial(compare_gac_steps, 1, None),
    "gac_batch": partial(compare_gac_steps, BATCH_SIZE, None),
    "gac_large": partial(compare_gac_steps, 1, 8192),
    **{name: partial(compare_with_numba, name) for name in METHODS},
    "dropins": compare_dropins,
    "table2": compare_table2,
    "crossover": compare_crossover,
    "command_line": compare_command_line,
    "profile": list_profiled_calls,
    "sanitizer": list_sanitizer_calls,
}
