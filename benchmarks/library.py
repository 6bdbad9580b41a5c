"""Library timings: each public function, and the forward pass against transformers and timm."""

import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

import vitcore
from benchmarks.measurement import (
    format_median_range,
    make_camera_jpeg,
    measure_call_ms,
    print_table,
)
from tests.helpers import SAMPLE_DIRECTORY
from vitcore.analysis.evidence import compute_evidence
from vitcore.analysis.hidden_states import compute_hidden_states
from vitcore.analysis.overview import compute_overview
from vitcore.model.weights import iter_arrays
from vitcore.parallel import map_parallel

FAMILY_TIMM_NAMES = (
    "deit_small_distilled_patch16_224",
    "vit_small_patch16_dinov3",
    "eva02_small_patch14_224",
    "vit_base_patch16_clip_quickgelu_224",
    "vit_base_patch16_siglip_224",
)


def make_matmul_baseline(model, token_count):
    """Return a function that computes only the matrix products of a forward pass of `model`."""
    matrices = [array for array in iter_arrays(model.weights.blocks) if array.ndim == 2]
    inputs_by_width = {
        len(weight_matrix): np.ones((token_count, len(weight_matrix)), np.float32)
        for weight_matrix in matrices
    }
    queries = np.ones((model.head_count, token_count, model.width // model.head_count), np.float32)
    keys = queries.copy().swapaxes(1, 2)

    def run_matmuls():
        for weight_matrix in matrices:
            inputs_by_width[len(weight_matrix)] @ weight_matrix
        for _ in range(model.depth):
            queries @ keys @ queries

    return run_matmuls


def make_transformers_baseline(model, image_size):
    import torch
    import transformers

    config = transformers.ViTConfig(
        hidden_size=model.width,
        num_attention_heads=model.head_count,
        intermediate_size=4 * model.width,
        image_size=image_size,
        num_labels=1000,
        attn_implementation="eager",
    )
    run_forward = torch.inference_mode()(
        transformers.ViTForImageClassification(config).eval().forward
    )
    return partial(run_forward, torch.randn(1, 3, image_size, image_size), output_attentions=True)


def measure_forward_passes(image):
    rows = []
    for model in map(vitcore.load, ("vit-tiny", "vit-small", "vit-base")):
        for image_size in (224, 384):
            pixels = model.prepare(image, image_size)
            vitcore_ms = measure_call_ms(partial(model.run, pixels, keep="*.weights"), 9)
            matmul_ms = measure_call_ms(
                make_matmul_baseline(model, model.get_grid(pixels).token_count), 9
            )
            transformers_ms = measure_call_ms(make_transformers_baseline(model, image_size), 9)
            ratio_texts = (
                f"{median(vitcore_ms) / median(baseline_ms):.2f}×"
                for baseline_ms in (transformers_ms, matmul_ms)
            )
            rows.append(
                (
                    f"{model.name}, {image_size}",
                    format_median_range(vitcore_ms),
                    format_median_range(transformers_ms),
                    *ratio_texts,
                )
            )
    print_table(["ms", "model.run", "transformers", "÷ transformers", "÷ matmuls"], rows)


def compare_with_timm(image):
    """Print timings against timm for 16 images at 224 pixels (one timm batch), and for one."""
    import timm
    import torch

    rows = []
    for size_name in ("tiny", "small", "base"):
        model = vitcore.load(f"vit-{size_name}")
        timm_model = timm.create_model(f"vit_{size_name}_patch16_224", dynamic_img_size=True).eval()
        run_timm = torch.inference_mode()(timm_model)
        pixels_224, pixels_384 = model.prepare(image), model.prepare(image, 384)
        cases = {
            (16, 224): lambda model=model, pixels=pixels_224: list(
                map_parallel(model.answer, [pixels] * 16)
            ),
            (1, 224): partial(model.answer, pixels_224),
            (1, 384): partial(model.answer, pixels_384),
        }
        for (image_count, image_size), benchmark_call in cases.items():
            vitcore_ms = measure_call_ms(benchmark_call)
            timm_ms = measure_call_ms(
                partial(run_timm, torch.randn(image_count, 3, image_size, image_size))
            )
            ratio_text = f"{median(vitcore_ms) / median(timm_ms):.2f}×"
            rows.append(
                (
                    f"{model.name}, {image_count} at {image_size}",
                    format_median_range(vitcore_ms),
                    format_median_range(timm_ms),
                    ratio_text,
                )
            )
    print_table(["ms", "vitcore", "timm", "÷ timm"], rows)


def compare_families_with_timm():
    """Print the time to read a live timm model of each later family, and its pass against timm."""
    import timm
    import torch

    rows = []
    for timm_name in FAMILY_TIMM_NAMES:
        timm_model = timm.create_model(timm_name, img_size=224).eval()
        start_time = time.perf_counter()
        model = vitcore.load(timm_model)
        load_ms = 1000 * (time.perf_counter() - start_time)
        batch = torch.randn(1, 3, 224, 224)
        vitcore_ms = median(
            measure_call_ms(partial(model.answer, batch[0].permute(1, 2, 0).numpy()))
        )
        timm_ms = median(measure_call_ms(partial(torch.inference_mode()(timm_model), batch)))
        rows.append(
            (timm_name, f"{load_ms:,.0f}", f"{vitcore_ms:.0f}", f"{vitcore_ms / timm_ms:.2f}×")
        )
    print_table(["ms", "load", "answer", "÷ timm"], rows)


def measure_dataset_reading():
    rows = []
    for file_count in (100, 100_000):
        with tempfile.NamedTemporaryFile(suffix=".zip") as file:
            with zipfile.ZipFile(file.name, "w") as archive:
                for index in range(file_count):
                    split_name = "train" if index % 7 else "val"
                    archive.writestr(f"{split_name}/class_{index % 10}/{index}.jpg", b"\xff\xd8")
            durations_ms = measure_call_ms(partial(vitcore.read_dataset, file.name), 3)
        rows.append((f"read_dataset, a zip of {file_count:,}", format_median_range(durations_ms)))
    print_table(["ms", ""], rows)


def measure_evaluation(image):
    """Print timings of `evaluate` against timm's transform, with batch size 32 and one worker."""
    import timm
    import torch

    model, rows = vitcore.load("vit-small"), []
    timm_model = timm.create_model("vit_small_patch16_224").eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=timm_model))
    for image_count in (100, 1000):
        with tempfile.TemporaryDirectory() as directory:
            for image_index in range(image_count):
                Image.fromarray(image[image_index % 50 :]).save(
                    Path(directory) / f"{image_index}.jpg"
                )
            start_time = time.perf_counter()
            vitcore.evaluate(model, directory, progress=False)
            vitcore_seconds = time.perf_counter() - start_time
            dataset = timm.data.ImageDataset(directory, transform=transform)
            with torch.inference_mode():
                for batch, _ in torch.utils.data.DataLoader(dataset, 32, num_workers=1):
                    timm_model(batch)
            timm_seconds = time.perf_counter() - start_time - vitcore_seconds
        ratio_text = f"{vitcore_seconds / timm_seconds:.2f}×"
        rows.append(
            (f"{image_count:,} photos", f"{vitcore_seconds:.1f}", f"{timm_seconds:.1f}", ratio_text)
        )
    print_table(["seconds", "evaluate", "timm", "÷ timm"], rows)


def build_benchmark_calls(model, image, image_size):
    pixels = model.prepare(image, image_size)
    grid, residual_stream = model.get_grid(pixels), vitcore.residual_stream(model, pixels)
    return {
        "prepare": partial(model.prepare, image, image_size),
        "shuffle": partial(vitcore.shuffle, pixels, model.patch_size, range(grid.patch_count)),
        "run": partial(model.run, pixels),
        "answer": partial(model.answer, pixels),
        "survey_attention": partial(vitcore.survey_attention, model, pixels),
        "residual_stream": partial(vitcore.residual_stream, model, pixels),
        "answer_forming": partial(vitcore.answer_forming, model, residual_stream),
        "rows_moved": partial(vitcore.rows_moved, model, pixels, 0, True),
        "token_colours": partial(
            vitcore.token_colours, residual_stream.hidden_states[:, grid.first_patch_index :]
        ),
        "position_similarity": partial(
            vitcore.position_similarity, model, grid.row_count, grid.column_count
        ),
        "embedding_filters": partial(vitcore.embedding_filters, model),
        "explain": partial(vitcore.explain, model, pixels, 0),
        "explain, another class": partial(
            compute_evidence, model, compute_hidden_states(model, pixels), 1
        ),
        "overview": partial(compute_overview, model, pixels),
        "compare_inputs": partial(vitcore.compare_inputs, pixels, pixels[::-1]),
        "check_input": partial(vitcore.check_input, pixels, image, model),
        "load": partial(vitcore.load, model.name),
    }


def main():
    image = vitcore.read_image(SAMPLE_DIRECTORY / "coffee.webp")
    cases = [("toy", 32), ("vit-small", 224), ("vit-base", 224), ("vit-small", 512)]
    columns = [
        {
            call_name: f"{median(measure_call_ms(benchmark_call, 3)):,.1f}"
            for call_name, benchmark_call in build_benchmark_calls(
                vitcore.load(model_name), image, image_size
            ).items()
        }
        for model_name, image_size in cases
    ]
    print_table(
        ["ms", *(f"{model_name}, {image_size}" for model_name, image_size in cases)],
        [(call_name, *(column[call_name] for column in columns)) for call_name in columns[0]],
    )

    with tempfile.TemporaryDirectory() as directory:
        max_size_by_suffix = {"jpg": (18000, 13800), "png": (9000, 7200)}
        for suffix, image_size in max_size_by_suffix.items():
            Image.fromarray(image).resize(image_size, Image.Resampling.BILINEAR).save(
                Path(directory) / f"a.{suffix}", compress_level=1
            )
        other_calls = {
            "read_image, 12-megapixel JPEG": partial(vitcore.read_image, make_camera_jpeg(0)),
            "read_image, 248-megapixel JPEG": partial(
                vitcore.read_image, Path(directory) / "a.jpg"
            ),
            "read_image, 65-megapixel PNG": partial(vitcore.read_image, Path(directory) / "a.png"),
            "check_patchify": partial(vitcore.check_patchify, partial(vitcore.patchify, patch=16)),
            "cost and its largest batch": lambda: vitcore.cost(
                "H", 14, job="training"
            ).largest_batch(80),
            "gradient_sizes": partial(vitcore.gradient_sizes, "pre-norm, residuals"),
        }
        print_table(
            ["ms", ""],
            [
                (call_name, format_median_range(measure_call_ms(benchmark_call, 3)))
                for call_name, benchmark_call in other_calls.items()
            ],
        )
    measure_forward_passes(image)
    compare_with_timm(image)
    compare_families_with_timm()
    measure_dataset_reading()
    measure_evaluation(image)
