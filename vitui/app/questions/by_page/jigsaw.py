"""The questions of the Jigsaw page."""

from vitcore.analysis.descriptions import describe_positions
from vitcore.analysis.jigsaw import ShuffleSpec, make_piece_order
from vitui.app.compute.page_context import PageContext
from vitui.app.compute.shuffling import compare_shuffle, get_default_readout
from vitui.app.questions.question import Question, SettingValues, Target, Verdict
from vitui.app.state import settings

_SEED = 1
_OPTIONS = ("It stays the same", "It changes")


def list_questions(context: PageContext) -> list[Question]:
    position_name = describe_positions(context.model.weights)
    output_name = "answer" if context.model.labels else "final embedding"
    action = "Shuffle the patches"
    if position_name:
        action = f"Switch the {position_name} off, and then shuffle the patches"
    questions = [
        _build_question(
            context,
            "blind",
            f"{action}. What does the shuffle do to the {output_name}?",
            "Attention and the MLP treat every token alike, so a shuffle only reorders their "
            "results. What is read from them does not depend on their order.",
        ),
        _build_question(
            context,
            "one-token",
            f"{action}. What does the shuffle do to the final token at one place of the grid?",
            f"Another patch now lies there, and each token has moved along with its patch. The "
            f"{output_name} is not read from any one patch's place, so it stays the same.",
            reads_one_token=True,
        ),
    ]
    if position_name:
        questions.append(
            _build_question(
                context,
                "carry",
                f"Shuffle the patches, but let them take their {position_name} along. What "
                f"happens to the {output_name}?",
                f"The model knows a patch's place only from the {position_name}, and never from "
                "its index in the sequence. So to the model, nothing has moved.",
                keeps_positions=True,
            )
        )
    return questions


def _build_question(
    context: PageContext,
    name: str,
    prompt: str,
    explanation: str,
    *,
    reads_one_token: bool = False,
    keeps_positions: bool = False,
) -> Question:
    """Return a question about a shuffle, with positions on only if `keeps_positions`."""
    grid = context.grid
    readout = get_default_readout(context.model)

    def build_shuffle() -> tuple[ShuffleSpec, int]:
        """Return the shuffle, and the first token index at which it puts another patch."""
        order = tuple(make_piece_order(grid.patch_count, _SEED))
        moved_indices = (index for index, source in enumerate(order) if index != source)
        token_index = grid.first_patch_index + next(moved_indices, 0)
        return ShuffleSpec(grid, 1, order, keeps_positions), token_index

    def select_settings() -> SettingValues:
        return {
            settings.SHUFFLE_SEED: _SEED,
            settings.PIECE_SIZE: None,
            settings.PIECE_SWAPS: None,
            settings.JIGSAW_USE_POSITIONS: keeps_positions,
            settings.PERMUTE_POSITIONS: keeps_positions,
            settings.READOUT: None,
            settings.READOUT_TOKEN_INDEX: build_shuffle()[1],
        }

    def compute_verdict() -> Verdict:
        spec, token_index = build_shuffle()
        comparison = compare_shuffle(context, spec, keeps_positions, readout, token_index)
        subject = f"Token {token_index}" if reads_one_token else "The embedding"
        if spec.is_identity:
            return Verdict(
                0,
                "The picture is one patch, so nothing can move.",
                "Choose a higher resolution to have something to shuffle.",
            )
        change = comparison.max_changes["row"] if reads_one_token else comparison.readout_change
        if (
            change > comparison.rounding_error
            if reads_one_token
            else comparison.has_readout_changed
        ):
            measurement = f"{subject} changes by up to {change:.3g}."
            if reads_one_token:
                return Verdict(1, measurement, explanation)
            return Verdict(
                1,
                measurement,
                "In exact arithmetic it would not. The tokens are summed in another order, and "
                "this model amplifies the rounding errors.",
            )
        measurement = f"{subject} differs by at most {change:.1g}, which is rounding."
        if reads_one_token:
            return Verdict(
                0,
                measurement,
                "A token normally moves along with its patch. But in this photo, the patch that "
                "arrived looks just like the one that left.",
            )
        if context.model.labels:
            [(class_index, probability)] = comparison.shuffled.top(1)
            label = context.model.labels[class_index]
            measurement += f" Both pictures get “{label}”, at {probability:.2f}."
        return Verdict(0, measurement, explanation)

    target = Target("jigsaw", is_result_last=True)
    return Question(name, prompt, _OPTIONS, select_settings, target, compute_verdict)
