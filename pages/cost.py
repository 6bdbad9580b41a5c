import math

import streamlit as st

from vitcore import Cost, Design
from vitcore.analysis.cost import ALLOCATOR_OVERHEAD_FRACTION, CUDA_CONTEXT_MIB
from vitui.app.features.design_controls import SIDEBAR_MODEL_OPTION, render_design_controls
from vitui.app.layout import page
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import settings
from vitviz import formatting
from vitviz.figures import cost as figures

context = page.begin_page()
model = context.model


def render_patch_size_tab() -> None:
    with st.container(horizontal=True):
        input_height, input_width = context.preprocess_config.input_size
        height = settings.COST_IMAGE_HEIGHT.render_input(default=input_height)
        width = settings.COST_IMAGE_WIDTH.render_input(default=height * input_width // input_height)
        max_patch_size = min(figures.MAX_PATCH_SIZE, height, width)
        with st.container(width=600):
            patch_size = settings.COST_PATCH_SIZE.render_slider(max_patch_size, model.patch_size)
    render_figure(
        "cost",
        figures.build_patch_size_figure(model, context.image.preview, (height, width), patch_size),
        context,
        uses_input=False,
        client_selections=["size"],
        size=settings.COST_PATCH_SIZE,
    )


def render_memory_tab() -> None:
    make_design = render_design_controls(context, default=SIDEBAR_MODEL_OPTION)
    with st.container(horizontal=True):
        workload = settings.WORKLOAD.render_buttons()
        precision = settings.PRECISION.render_buttons()
        attention_kernel = settings.ATTENTION_KERNEL.render_buttons()
        batch_size = settings.BATCH_SIZE.render_input()
        gpu_memory_gib = settings.GPU_MEMORY_GIB.render_input()
    with catch_input_errors():
        design = make_design()
        render_cost(
            Cost(design, design.parameters, batch_size, workload, precision, attention_kernel),
            gpu_memory_gib,
        )


def render_cost(cost: Cost, gpu_memory_gib: int) -> None:
    figure_column, text_column = st.columns([3, 2], gap="medium")
    with figure_column:
        render_figure("memory", figures.build_memory_figure(cost))
    max_batch_size = cost.largest_batch(gpu_memory_gib)
    max_batch_text = (
        f"The largest batch is **{max_batch_size:,}**."
        if max_batch_size
        else "Not even one image does."
    )
    if cost.batch <= max_batch_size:
        text_column.success(f"**It fits** in {gpu_memory_gib} GiB. {max_batch_text}")
    else:
        text_column.warning(f"**It does not fit** in {gpu_memory_gib} GiB. {max_batch_text}")
    text_column.markdown(
        f"**{cost.parameters:,}** parameters\n\n"
        f"**{formatting.format_count(cost.macs)}** multiply-adds an image, forward. That is "
        f"**{formatting.format_count(cost.flops)}** FLOPs, though papers often call the first "
        "figure FLOPs."
    )
    required_gib = math.ceil(cost.gpu_mib / 10.24) / 100  # rounded up to 0.01 GiB
    text_column.caption(
        f"It needs {required_gib:,.2f} GiB: the peak, {ALLOCATOR_OVERHEAD_FRACTION:.0%} for the "
        f"allocator's slack and {CUDA_CONTEXT_MIB:,} MiB for the CUDA context. Counted for timm on "
        f"PyTorch with {cost.design.classes:,} classes; training is AdamW."
    )


if settings.COST_TAB.render_tabs() == "Patch size":
    render_patch_size_tab()
    page.end_page(context, [Design])
else:
    render_memory_tab()
    page.end_page(context, [Design, Cost])
