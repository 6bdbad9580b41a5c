"""Correct ViTs in different coding styles. Each module has `ViT` and `IMAGE_SIZE`."""

TUNING_STYLES = ("fused_qkv", "einsum_handwritten", "einops_rotary", "head_list", "torch_layers")
HELD_OUT_STYLES = (
    "separate_projections",
    "complex_rotary",
    "raw_parameters",
    "interleaved_rotary",
    "encoder_layers",
    "channels_first",
    "annotated_transformer",
    "head_loop",
    "gpt_layers",
    "post_norm_geglu",
)
