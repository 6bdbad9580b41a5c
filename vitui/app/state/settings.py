"""All settings, each with its URL key, label, default, range and help text.

Shared URLs contain these keys and option texts, so they must not be renamed.
"""

from typing import Any

from vitcore.analysis.cost import COST_OPTIONS
from vitcore.checks.probe import LAYOUTS
from vitcore.training.tasks import TASKS
from vitui.app.state.list_settings import PatchListSetting, SwapListSetting
from vitui.app.state.patch_settings import (
    PairedPatchIndexSetting,
    PatchIndexSetting,
    TokenIndexSetting,
)
from vitui.app.state.setting_types import (
    BoolSetting,
    ChoiceSetting,
    ClassSetting,
    ClickedIndexSetting,
    IntSetting,
    Setting,
    TextLabelsSetting,
)
from vitviz.figures.overview import BLOCK_PART_NAMES
from vitviz.figures.patches import RESHAPE_STAGES

# Sidebar
IMAGE = ChoiceSetting("photo", "Photo", "coffee")
MODEL = ChoiceSetting(
    "model",
    "Model",
    "",
    help_text="Each is a trained ViT, except the toy. The larger ones are more accurate and "
    "slower.",
)
RESOLUTION_OPTIONS = ("32", "64", "128", "160", "224", "256", "320", "384", "448", "512")
RESOLUTION = ChoiceSetting(
    "resolution",
    "Resolution",
    "native",
    ("native", *RESOLUTION_OPTIONS),
    help_text="The side of the square that the photo is resized to. More pixels mean more patches.",
)
DISABLE_CROP = BoolSetting(
    "whole",
    "Whole photo, no crop",
    False,
    help_text="Most models see only a square from the middle. This keeps the photo's own shape.",
)

DEFAULT_LABELS = "the model's own"
SAMPLE_EXAMPLES = "sample textures"
UPLOADED_EXAMPLES = "your examples"
UPLOADED_HEAD = "your head file"
UPLOADED_IMAGE_SET = "your photos"
LABEL_SOURCE = ChoiceSetting(
    "labels",
    "Labels",
    DEFAULT_LABELS,
    help_text="Which head the model has: its own, or one that you made on Your labels.",
)
TEXT_LABELS = TextLabelsSetting(
    "words",
    "Your labels, with commas between",
    "a cup of coffee, a cat, a rocket, an astronaut, an invoice",
    help_text="A whole phrase, such as “a cup of coffee”, works better than a bare word.",
)

# Shared by several pages
LAYER = IntSetting(
    "layer", "Layer", 1, min_value=1, help_text="Which encoder block, counted from 1."
)
PATCH_INDEX = PatchIndexSetting("tile", "Patch", 0)
PREDICTION = Setting("guess", "Prediction", "")  # in every page's URL; see `questions/component.py`

# Start
START_TOKEN_INDEX = TokenIndexSetting("follow", "Token", 0)
START_USE_POSITIONS = BoolSetting(
    "start_positions",
    "Position embeddings",
    True,
    help_text="Switched off, zeros are added in their place. Watch the labels.",
)
START_LAYER = IntSetting("open", "Block", 1, min_value=1)
START_BLOCK_PART = ChoiceSetting("part", "Part", "Weights", BLOCK_PART_NAMES)

# Patches
PATCH_SIZE = IntSetting(
    "patch",
    "Patch size",
    16,
    min_value=4,
    max_value=64,
    help_text="The side of a patch, in pixels. It must divide the picture's height and width.",
)
PATCHIFY_STAGE = ChoiceSetting("stage", "Stage", RESHAPE_STAGES[-1], RESHAPE_STAGES)

# Shape trace
TRACE_TAB = ChoiceSetting("trace", "", "This run", ("This run", "What if"))
TRACE_STEP = ChoiceSetting(
    "step",
    "Step",
    "patches",
    help_text="One step of the forward pass. Its tensor is drawn beside the boxes.",
)
DESIGN_STEP = ChoiceSetting("design_step", "Step", "")
SHOW_TRACE_TABLE = BoolSetting("as_table", "As a table", False)

# Hypothetical architecture: Shape trace and Cost
DESIGN_PRESET = ChoiceSetting(
    "size",
    "Model size",
    "B",
    help_text="The usual sizes of ViT: tiny, small, base, large and huge.",
)
DESIGN_WIDTH = IntSetting(
    "width",
    "Width",
    768,
    min_value=1,
    max_value=16384,
    help_text="How many numbers each token has.",
)
DESIGN_DEPTH = IntSetting(
    "depth", "Depth", 12, min_value=1, max_value=128, help_text="How many encoder blocks there are."
)
DESIGN_HEAD_COUNT = IntSetting(
    "heads",
    "Heads",
    12,
    min_value=1,
    max_value=256,
    help_text="How many attention heads each block has. It must divide the width.",
)
DESIGN_PATCH_SIZE = IntSetting("p", "Patch size", 16, min_value=1, max_value=256)
DESIGN_IMAGE_HEIGHT = IntSetting("h", "Image height", 224, min_value=1, max_value=8192)
DESIGN_IMAGE_WIDTH = IntSetting("w", "Image width", 224, min_value=1, max_value=8192)

# Jigsaw
JIGSAW_USE_POSITIONS = BoolSetting(
    "positions",
    "Position embeddings",
    True,
    help_text="Switched off, zeros are added in their place, and nothing tells the model where a "
    "patch was.",
)
SHUFFLE_SEED = IntSetting(
    "seed",
    "Seed",
    1,
    max_value=999_999,
    help_text="Each number gives another shuffle, and 0 gives none.",
)
PIECE_SIZE = IntSetting(
    "piece",
    "Piece size, in patches",
    1,
    min_value=1,
    help_text="Shuffle squares of this many patches a side. Larger pieces keep more of the "
    "picture whole.",
)
PIECE_SWAPS = SwapListSetting(
    "swaps",
    "Swapped pieces",
    "",
    help_text="Pairs of places to exchange after the shuffle, such as 0-5 2-3. They are numbered "
    "from 0 in reading order.",
)
PERMUTE_POSITIONS = BoolSetting(
    "carry",
    "Patches take their positions along",
    False,
    help_text="Each moved patch is encoded as if it were still in the place that it came from.",
)
READOUT = ChoiceSetting(
    "readout",
    "The head reads",
    "CLS",
    help_text="Feed the head the CLS token, the mean of the patch tokens, or any one token.",
)
READOUT_TOKEN_INDEX = IntSetting(
    "row", "Chosen token", 6, help_text="The one token whose change is measured."
)

# Cost
COST_TAB = ChoiceSetting("cost", "", "Patch size", ("Patch size", "Will it fit?"))
COST_IMAGE_HEIGHT = IntSetting("side", "Image height", 224, min_value=8, max_value=4096)
COST_IMAGE_WIDTH = IntSetting("cost_width", "Image width", 224, min_value=8, max_value=16384)
COST_PATCH_SIZE = IntSetting("cost_patch", "Patch size", 16, min_value=1, max_value=64)
BATCH_SIZE = IntSetting(
    "batch",
    "Batch",
    32,
    min_value=1,
    max_value=1_000_000,
    help_text="How many images go through the model together.",
)
WORKLOAD = ChoiceSetting(
    "job",
    "Job",
    "training",
    COST_OPTIONS["job"],
    help_text="Training must also keep each step's tensors, the gradients and the optimiser's "
    "state.",
)
PRECISION = ChoiceSetting(
    "precision",
    "Precision",
    "bf16",
    COST_OPTIONS["precision"],
    help_text="fp32 takes four bytes a number, and bf16 takes two.",
)
ATTENTION_KERNEL = ChoiceSetting(
    "kernel",
    "Attention",
    "fused",
    COST_OPTIONS["attention"],
    help_text="Eager attention stores every n×n matrix of scores. Fused attention never does.",
)
GPU_MEMORY_GIB = IntSetting("gpu", "GPU memory, GiB", 24, min_value=1, max_value=1024)

# Wrong reshape
INPUT_BUG = ChoiceSetting("bug", "The bug", "flat reshape")

# Attention
ATTENTION_LAYER = IntSetting(
    "attention_layer", "Layer", 1, min_value=1, help_text="Which encoder block, counted from 1."
)
ATTENTION_HEAD = IntSetting(
    "head",
    "Head",
    2,
    min_value=1,
    help_text="Each block has several attention heads, and each looks in its own way.",
)
QUERY_TOKEN_INDEX = TokenIndexSetting(
    "query",
    "Query token",
    0,
    help_text="The token that is looking. Token 0 is CLS, where the model has one.",
)
KEY_TOKEN_INDEX = TokenIndexSetting("key", "Key token", 0, help_text="The token that is looked at.")
ATTENTION_TAB = ChoiceSetting(
    "attention", "", "One head", ("One head", "One weight", "Rollout", "Distance")
)

# Encoder block
BLOCK_TAB = ChoiceSetting(
    "block",
    "",
    "Switch parts off",
    (
        "Switch parts off",
        "What mixes tokens",
        "The answer forms",
        "Why this design",
    ),
)
USE_ATTENTION = BoolSetting(
    "use_attention",
    "Attention",
    True,
    help_text="Switch off this block's attention, so that it adds nothing to the stream.",
)
USE_MLP = BoolSetting(
    "use_mlp",
    "MLP",
    True,
    help_text="Switch off this block's MLP, so that it adds nothing to the stream.",
)

# Positions
POSITIONS_TAB = ChoiceSetting(
    "table", "", "Similarity", ("Similarity", "Another resolution", "Patch embedding")
)
KEY_PATCH_INDEX = PatchIndexSetting("key_patch", "Key patch", 0)
TARGET_RESOLUTION = ChoiceSetting(
    "stretch",
    "Stretch to",
    "384",
    RESOLUTION_OPTIONS,
    help_text="Run the model at a resolution that it was not trained at.",
)

# Why this label
TARGET_CLASS = ClassSetting(
    "label",
    "Class (type to search)",
    "",
    help_text="The class to explain. The likeliest come first.",
)
CONTRAST_CLASS = ClassSetting(
    "versus",
    "And not",
    "(all the others)",
    help_text="Show what speaks for the first class and not for this one.",
    kept_settings=(TARGET_CLASS,),
)
OPACITY_PERCENT = IntSetting("opacity", "Opacity, %", 90, max_value=100)
SMOOTH_HEATMAP = BoolSetting(
    "smooth",
    "Smooth",
    True,
    help_text="Blend the colours between patches. The model still works on whole patches.",
)
MASKED_PATCHES = PatchListSetting(
    "greyed",
    "Greyed patches",
    "",
    help_text="Numbers of patches, from 0 in reading order, and ranges such as 10-12. Or paint on "
    "the picture.",
)

# Your labels
LABELS_TAB = ChoiceSetting(
    "source", "", "From examples", ("From examples", "From words", "From a file")
)

# Your photos. Indices are 1-based, and 0 means no selection.
IMAGE_SET = ChoiceSetting("set", "Photos", "sample crops")
SELECTED_IMAGE = ClickedIndexSetting("pick", "Photo", 0, min_value=1)
TRUE_CLASS = IntSetting("truth", "True class", 0, min_value=1)
PREDICTED_CLASS = IntSetting("said", "Predicted class", 0, min_value=1)
GALLERY_PAGE = IntSetting("gallery", "Page", 1, min_value=1)
EVALUATE_VARIANTS = BoolSetting(
    "trials", "Rerun the set", False, help_text="Switch it off to pause."
)
FIND_SHORTCUTS = BoolSetting(
    "shortcuts", "Look for shortcuts", False, help_text="Switch it off to pause."
)
# No default, so that every choice is stored: a link with `trials` and no tab opens Bugs.
PHOTOS_TAB = ChoiceSetting(
    "audit", "", "", ("Mistakes", "Duplicates", "Label errors", "Shortcuts", "Bugs")
)
AUDIT_PAGE = IntSetting("audit_page", "Page", 1, min_value=1)
CLASS_CHOICES = Setting("classes", "Classes", "")  # see `features/photos/class_menus.py`
CLASS_MENU_PAGE = IntSetting("classes_page", "Page of names", 1, min_value=1)

# Compare
COMPARE_TAB = ChoiceSetting("compare", "", "Two photos", ("Two photos", "Two models"))
SECOND_IMAGE = ChoiceSetting("other", "The other photo", "")
SECOND_MODEL = ChoiceSetting("other_model", "The other model", "")
COMPARE_LAYER = IntSetting(
    "compare_layer",
    "Layer",
    1,
    min_value=1,
    help_text="Which encoder block. A model of another depth uses the block as far along.",
)
COMPARE_PATCH_INDEX = PairedPatchIndexSetting("match", "Patch", -1)
MASK_BACKGROUND = BoolSetting(
    "mask",
    "Mask the background",
    False,
    help_text="Leave out the patches that seem to be background, and spend the colours on the "
    "rest.",
)
USE_HIGH_RESOLUTION = BoolSetting("large", "Finer grid (about 518 pixels)", False)

# Check my code
CHECK_TAB = ChoiceSetting(
    "check", "", "My preprocessing", ("My preprocessing", "My patchify", "My model")
)
MODEL_BUG = ChoiceSetting("model_bug", "Put a bug into our model", "heads split by a view")
INPUT_EXAMPLE = ChoiceSetting("pipeline", "No file? Try a pipeline", "BGR")
PATCHIFY_EXAMPLE = ChoiceSetting("patchify", "No file? Try a patchify", "flat reshape")
PROBE_LAYOUT = ChoiceSetting(
    "layout",
    "Your function takes",
    "HWC",
    LAYOUTS,
    help_text="The order of the axes: Batch, Channels, Height and Width.",
)
PROBE_PATCH_SIZE = IntSetting("probe_patch", "Patch size", 16, min_value=2, max_value=32)
PROBE_IMAGE_HEIGHT = IntSetting("probe_image", "Image height", 224, min_value=4, max_value=448)
PROBE_CHANNEL_COUNT = IntSetting("probe_channels", "Channels", 3, min_value=1, max_value=4)
USE_SQUARE_PROBE = BoolSetting("square", "Square probe", False)
IS_FIXED_SIZE_CODE = BoolSetting("fixed_size", "My code is for this size only", False)

# ViT vs CNN
SHIFT_PIXELS = IntSetting(
    "shift",
    "Shift right, in pixels",
    4,
    help_text="Move the photo sideways under the fixed grid of patches.",
)
TRAINING_TASK = ChoiceSetting("task", "Task", "which shape", tuple(TASKS))
TRAINING_EXAMPLE_COUNT = ChoiceSetting(
    "examples", "Training examples", "2048", ("64", "256", "2048", "16384")
)
TRAINING_USE_POSITIONS = BoolSetting("lab_positions", "ViT has positions", True)
TRAINING_USE_FLAT_RESHAPE = BoolSetting(
    "lab_flat",
    "ViT gets the flat reshape",
    False,
    help_text="Cut the picture into strips of two rows, as the wrong reshape does.",
)

# The settings in each page's URL
SIDEBAR_SETTINGS: tuple[Setting[Any], ...] = (
    IMAGE,
    MODEL,
    RESOLUTION,
    DISABLE_CROP,
    LABEL_SOURCE,
    TEXT_LABELS,
)
# Settings whose value may refer to an upload
UPLOAD_REFERENCE_SETTINGS = (IMAGE, LABEL_SOURCE, IMAGE_SET, SECOND_IMAGE)
_DESIGN_SETTINGS = (
    DESIGN_PRESET,
    DESIGN_WIDTH,
    DESIGN_DEPTH,
    DESIGN_HEAD_COUNT,
    DESIGN_PATCH_SIZE,
    DESIGN_IMAGE_HEIGHT,
    DESIGN_IMAGE_WIDTH,
)
_MEMORY_SETTINGS = (
    *_DESIGN_SETTINGS,
    BATCH_SIZE,
    WORKLOAD,
    PRECISION,
    ATTENTION_KERNEL,
    GPU_MEMORY_GIB,
)
_PROBE_SETTINGS = (
    PROBE_LAYOUT,
    PROBE_PATCH_SIZE,
    PROBE_IMAGE_HEIGHT,
    PROBE_CHANNEL_COUNT,
    USE_SQUARE_PROBE,
)
SETTINGS_BY_PAGE: dict[str, tuple[Setting[Any], ...]] = {
    "start": (PATCH_INDEX, START_TOKEN_INDEX, START_LAYER, START_BLOCK_PART, START_USE_POSITIONS),
    "patches": (PATCH_SIZE, PATCH_INDEX, PATCHIFY_STAGE),
    "shape_trace": (TRACE_TAB, LAYER, TRACE_STEP, DESIGN_STEP, SHOW_TRACE_TABLE, *_DESIGN_SETTINGS),
    "jigsaw": (
        JIGSAW_USE_POSITIONS,
        SHUFFLE_SEED,
        PIECE_SIZE,
        PIECE_SWAPS,
        PERMUTE_POSITIONS,
        READOUT,
        READOUT_TOKEN_INDEX,
    ),
    "cost": (COST_TAB, COST_IMAGE_HEIGHT, COST_IMAGE_WIDTH, COST_PATCH_SIZE, *_MEMORY_SETTINGS),
    "wrong_reshape": (INPUT_BUG, PATCH_INDEX),
    "attention": (
        ATTENTION_TAB,
        ATTENTION_LAYER,
        ATTENTION_HEAD,
        QUERY_TOKEN_INDEX,
        KEY_TOKEN_INDEX,
    ),
    "encoder_block": (BLOCK_TAB, LAYER, USE_ATTENTION, USE_MLP, PATCH_INDEX),
    "positions": (
        POSITIONS_TAB,
        TARGET_RESOLUTION,
        PATCH_INDEX,
        KEY_PATCH_INDEX,
        LAYER,
        ATTENTION_HEAD,
    ),
    "why_this_label": (
        TARGET_CLASS,
        CONTRAST_CLASS,
        OPACITY_PERCENT,
        SMOOTH_HEATMAP,
        MASKED_PATCHES,
        PATCH_INDEX,
    ),
    "your_labels": (LABELS_TAB,),
    "your_photos": (
        IMAGE_SET,
        SELECTED_IMAGE,
        TRUE_CLASS,
        PREDICTED_CLASS,
        GALLERY_PAGE,
        EVALUATE_VARIANTS,
        FIND_SHORTCUTS,
        PHOTOS_TAB,
        AUDIT_PAGE,
        CLASS_CHOICES,
        CLASS_MENU_PAGE,
    ),
    "compare": (
        COMPARE_TAB,
        SECOND_IMAGE,
        SECOND_MODEL,
        COMPARE_LAYER,
        COMPARE_PATCH_INDEX,
        MASK_BACKGROUND,
        USE_HIGH_RESOLUTION,
    ),
    "check_my_code": (
        CHECK_TAB,
        INPUT_EXAMPLE,
        PATCHIFY_EXAMPLE,
        MODEL_BUG,
        IS_FIXED_SIZE_CODE,
        *_PROBE_SETTINGS,
    ),
    "vit_vs_cnn": (
        SHIFT_PIXELS,
        TRAINING_TASK,
        TRAINING_EXAMPLE_COUNT,
        TRAINING_USE_POSITIONS,
        TRAINING_USE_FLAT_RESHAPE,
    ),
}
