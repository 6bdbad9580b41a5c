"""Figures of compute cost by patch size, and of peak GPU memory."""

from collections.abc import Callable
from dataclasses import replace

from vitcore import Cost, Design, Model
from vitviz import formatting
from vitviz.panels import (
    Bar,
    BarChart,
    DynamicText,
    Figure,
    ImagePanel,
    LineChart,
    Paragraph,
    ScoreMatrix,
    Table,
)
from vitviz.panels.axes import Axis
from vitviz.panels.charts import BLUE, Chart, Line
from vitviz.serialization import Bitmap

MAX_PATCH_SIZE = 64
_TABLE_PATCH_SIZES = (1, 2, 4, 8, 16, 32)
_PATCH_SIZE_AXIS = Axis("Patch size", (1, 2, 4, 8, 16, 32, 64), is_log=True)


def build_patch_size_figure(
    model: Model, image: Bitmap, image_size: tuple[int, int], patch_size: int
) -> Figure:
    """Return the cost of `model` at every patch size, for an input of (height, width) `image_size`.

    The "size" selection is a patch size less 1. It starts at `patch_size`, which must not exceed
    `MAX_PATCH_SIZE` or a side of `image_size`. `image` is center-cropped for display.
    """
    height, width = image_size
    designs = [
        Design.from_model(model, size, (height // size * size, width // size * size))
        for size in range(1, min(MAX_PATCH_SIZE, height, width) + 1)
    ]
    reference = designs[min(model.patch_size, len(designs)) - 1]

    def map_designs(describe: Callable[[Design], str]) -> DynamicText:
        return DynamicText(("size",), [describe(design) for design in designs])

    size_text = map_designs(_format_patch_size)
    token_count_text = map_designs(lambda design: f"{design.token_count:,}")
    grid_panel = ImagePanel(
        (map_designs(_format_patch_count),),
        image=image,
        selectable_grids=tuple((height / design.patch, width / design.patch) for design in designs),
        selection="size",
        caption=(
            map_designs(lambda design: _describe_grid(design, image_size)),
            f" Each is a token{_describe_extra_tokens(reference)}, so n = ",
            token_count_text,
            ".",
        ),
        mobile_span=6,
        aspect_ratio=min(max(height / width, 0.1), 10),
        alt="the grid of patches",
    )
    matrix_panel = ScoreMatrix(
        "The score matrix",
        selection="size",
        token_counts=[design.token_count for design in designs],
        labels=[f"patch size {design.patch}" for design in designs],
        reference_index=reference.patch - 1,
        outline_index=max(1, reference.patch // 2) - 1,
        caption=(
            "One score for each pair of tokens, drawn to scale: ",
            map_designs(
                lambda design: f"{design.token_count:,}² = {design.token_count**2:,} pairs"
            ),
            " in each head of each layer.",
        ),
        mobile_span=6,
        alt="the matrix of attention scores, beside those of other patch sizes",
    )
    work_text = (
        map_designs(lambda design: _compare_with_reference(design, reference, model.patch_size)),
        "The work that grows as n² is **",
        map_designs(lambda design: f"{design.attention_macs_fraction:.1%}"),
        "** of this model's ",
        map_designs(lambda design: formatting.format_count(design.macs)),
        " multiply-adds. The rest grows only with n. The n² term takes over at "
        f"**{reference.crossover_token_count:,} tokens**, about ",
        map_designs(lambda design: f"{round(design.crossover_token_count**0.5) * design.patch:,}"),
        " pixels a side at this patch size.",
    )
    return Figure(
        [
            _build_pair_count_chart(designs),
            grid_panel,
            matrix_panel,
            Paragraph(caption=work_text, column_span=12),
            _build_attention_fraction_chart(designs),
            _build_cost_table(designs, reference),
        ],
        selections={"size": patch_size - 1},
        subject=(f"{height}×{width} pixels in patches of ", size_text),
    )


def _format_patch_size(design: Design) -> str:
    return f"{design.patch}×{design.patch}"


def _format_patch_count(design: Design) -> str:
    return formatting.format_quantity(design.patch_count, "patch", "patches")


def _describe_grid(design: Design, image_size: tuple[int, int]) -> str:
    row_count, column_count = (side // design.patch for side in image_size)
    remainder_text = "" if design.image == image_size else ", with pixels left over"
    return f"A grid of {row_count:,} by {column_count:,}{remainder_text}."


def _describe_extra_tokens(design: Design) -> str:
    if design.extra == 1:
        return ", and CLS is one more"
    return f", and there are {design.extra} learned tokens" if design.extra else ""


def _compare_with_reference(design: Design, reference: Design, model_patch_size: int) -> str:
    if design.patch == model_patch_size:
        return f"This model was built for **patches of {design.patch}×{design.patch} pixels**. "
    if design is reference:
        return ""
    pair_ratio_text = formatting.format_ratio(design.token_count**2 / reference.token_count**2)
    macs_ratio_text = formatting.format_ratio(design.macs / reference.macs)
    return (
        f"Against patches of {reference.patch}, patches of {design.patch} make "
        f"**{pair_ratio_text} the pairs** and **{macs_ratio_text} the work**. "
    )


def _build_chart(title: str, y_axis: Axis, values: list[float], plot_height_px: int) -> LineChart:
    """Return a chart of `values`, one per patch size from 1, whose points set "size"."""
    line = Line(y_axis.title, range(1, len(values) + 1), values, BLUE, mode="lines")
    chart = Chart(
        title, [line], _PATCH_SIZE_AXIS, y_axis, plot_height_px=plot_height_px, selection="size"
    )
    return replace(chart.to_panel(column_span=4), axis_labels=("Patch size, in pixels", ""))


def _build_pair_count_chart(designs: list[Design]) -> LineChart:
    pair_counts: list[float] = [design.token_count**2 for design in designs]
    chart = _build_chart("Pairs of tokens, n²", Axis("Pairs", is_log=True), pair_counts, 210)
    return replace(
        chart,
        caption="Half the patch size gives 4 times the patches, and 16 times the pairs of patches.",
    )


def _build_attention_fraction_chart(designs: list[Design]) -> LineChart:
    fractions = [design.attention_macs_fraction for design in designs]
    y_axis = Axis("Share", is_percent=True, limits=(0, 1))
    return _build_chart("The n² term's share of the work", y_axis, fractions, 150)


def _build_cost_table(designs: list[Design], reference: Design) -> Table:
    baseline = designs[min(16, len(designs)) - 1]
    row_designs = [
        design for design in designs if design.patch in (*_TABLE_PATCH_SIZES, reference.patch)
    ]
    rows = [
        [
            _format_patch_size(design),
            f"{design.patch_count:,}",
            f"{design.patch_count**2:,}",
            formatting.format_ratio((design.patch_count / baseline.patch_count) ** 2),
            f"{design.token_count**2:,}",
            formatting.format_count(design.macs),
            f"{design.attention_macs_fraction:.1%}",
        ]
        for design in row_designs
    ]
    return Table(
        header=[
            "Size",
            "Patches",
            "Patches²",
            f"Patches² ÷ size {baseline.patch}'s",
            "Pairs scored, n²",
            "Multiply-adds",
            "n² share",
        ],
        rows=rows,
        numeric_columns=(1, 2, 3, 4, 5, 6),
        desktop_columns=(2,),
        selection="size",
        selection_indices=[design.patch - 1 for design in row_designs],
        column_span=8,
    )


def describe_design(design: Design) -> str:
    height, width = design.image
    head_count_text = formatting.format_quantity(design.heads, "head")
    return (
        f"width {design.width}, depth {design.depth}, {head_count_text}, "
        f"{height}×{width} pixels in patches of {design.patch}"
    )


def build_memory_figure(cost: Cost) -> Figure:
    bars = [
        Bar(category.capitalize(), size_mib / cost.peak_mib, formatting.format_mebibytes(size_mib))
        for category, size_mib in cost.memory_mib.items()
    ]
    panel = BarChart(
        f"Peak memory: {formatting.format_mebibytes(cost.peak_mib)}",
        rows=bars,
        column_span=12,
        caption="What is held at the moment of the peak.",
    )
    design = cost.design
    return Figure(
        [panel],
        model=f"width {design.width}, depth {design.depth}, {design.token_count:,} tokens",
        subject=f"{cost.job}, batch {cost.batch:,}, {cost.precision}, {cost.attention}",
        conditions=describe_design(design),
    )
