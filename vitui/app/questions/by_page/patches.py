"""The questions of the Patches page."""

from vitcore import InputError, patchify
from vitui.app.compute.page_context import PageContext
from vitui.app.features.patch_sizes import list_patch_sizes
from vitui.app.questions.question import Question, SettingValues, Target, Verdict
from vitui.app.state import settings
from vitviz.figures.patches import RESHAPE_STAGES, find_copying_stages


def list_questions(context: PageContext) -> list[Question]:
    height, width = context.preprocess_config.input_size
    sizes = list_patch_sizes(height, width)
    divisors = [size for size in sizes if height % size == width % size == 0]
    questions = []
    if divisors:
        patch_size = min(divisors, key=lambda size: abs(size - context.model.patch_size))
        if other_sizes := [size for size in divisors if size != patch_size]:
            other_size = min(other_sizes, key=lambda size: abs(size - patch_size / 2))
            questions.append(_build_count_question(context, patch_size, other_size))
        questions.append(_build_copy_question(context, patch_size))
    if non_divisors := [size for size in sizes if size not in divisors]:
        size = min(non_divisors, key=lambda size: abs(size - context.model.patch_size))
        questions.append(_build_remainder_question(context, size))
    return questions


def _build_count_question(context: PageContext, patch_size: int, other_size: int) -> Question:
    def compute_verdict() -> Verdict:
        before, after = (patchify(context.pixels, size) for size in (patch_size, other_size))
        return Verdict(
            (after.size >= before.size) + (after.size > before.size),
            "{:,} patches of {:,} numbers".format(*before.shape)
            + " become {:,} of {:,}".format(*after.shape)
            + f", which is {after.size:,} numbers in all.",
            "Each pixel lands in exactly one patch. So the patch size decides how long the "
            "sequence is, and not how much of the picture it holds.",
        )

    return Question(
        "value-count",
        f"Cut patches of {other_size}×{other_size} pixels in place of {patch_size}×{patch_size}. "
        "How many numbers do all the patches hold together?",
        ("Fewer", "Just as many", "More"),
        {settings.PATCH_SIZE: other_size, settings.PATCHIFY_STAGE: None},
        Target("patches"),
        compute_verdict,
    )


def _build_copy_question(context: PageContext, patch_size: int) -> Question:
    stage_names = RESHAPE_STAGES[1:]

    def select_settings() -> SettingValues:
        stages = find_copying_stages(context.prepared_image, patch_size)
        return {
            settings.PATCH_SIZE: patch_size,
            settings.PATCHIFY_STAGE: next(iter(stages), stage_names[-1]),
        }

    def compute_verdict() -> Verdict:
        if not (stages := find_copying_stages(context.prepared_image, patch_size)):
            return Verdict(
                len(stage_names),
                "Every step's result shares its memory with the picture.",
                "With one column of patches, each patch's numbers already lie together. With more "
                "columns, the last step has to copy them.",
            )
        return Verdict(
            stage_names.index(stages[0]),
            f"The result of {stages[0]} is the first that lies in new memory.",
            "Splitting or swapping axes changes only how the same memory is indexed. But a patch's "
            "rows lie far apart there, so joining them into one row takes a copy.",
        )

    return Question(
        "copy",
        "Cutting patches takes a reshape (Cut), a transpose (Group) and a reshape (Flatten). Which "
        "step moves numbers in memory?",
        (*stage_names, "None of them"),
        select_settings,
        Target("patches", "One row for each patch"),
        compute_verdict,
    )


def _build_remainder_question(context: PageContext, patch_size: int) -> Question:
    height, width = context.preprocess_config.input_size

    def compute_verdict() -> Verdict:
        measurement = (
            f"Whole patches leave {height % patch_size} of the {height} rows of pixels over, and "
            f"{width % patch_size} of the {width} columns."
        )
        explanation = (
            "A reshape must use every number exactly once. A convolution with this stride would "
            "drop the leftover pixels silently."
        )
        try:
            is_cropped = patchify(context.pixels, patch_size).size < context.pixels.size
        except InputError:
            return Verdict(2, measurement, explanation)
        return Verdict(int(is_cropped), measurement, explanation)

    return Question(
        "remainder",
        f"What does patchify do with patches of {patch_size}×{patch_size} on this "
        f"{height}×{width} picture?",
        ("It pads the picture", "It drops the edge", "It raises an error"),
        {settings.PATCH_SIZE: patch_size},
        Target("patches"),
        compute_verdict,
    )
