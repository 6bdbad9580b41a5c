"""The expected answer to each question, from the page's figures or from vitcore's plain API.

An oracle takes a `PageCase` after "Show me". It returns the index of the correct option, and a
value that the verdict must quote.
"""

import re
from dataclasses import dataclass

import numpy as np

from tests.apps import get_figure_text, get_page_text, get_panels
from vitcore import Model, patchify
from vitcore.analysis.attention import attention_distance, uniform_distance
from vitcore.analysis.evidence import explain
from vitcore.arrays import cosine_similarity, normalize_rows
from vitcore.model.position_table import get_position_table
from vitui.server.live_training import load_data_size_study
from vitui.server.source_images import load_sample

ORACLES = {}


@dataclass
class PageCase:
    app: object
    model: Model
    resolution: int
    question: dict

    def prepare_pixels(self, sample_name="coffee", is_native=False):
        image = load_sample(sample_name).decode_pixels()
        return self.model.prepare(image, None if is_native else self.resolution)

    def run_model(self, **options):
        return self.model.run(self.prepare_pixels(), **options)

    def find_panel(self, title):
        return next(panel for panel in get_panels(self.app) if title in str(panel["title"]))

    def search_page(self, pattern):
        return re.search(pattern, get_page_text(self.app) + get_figure_text(self.app))

    def get_setting(self, key):
        return self.app.session_state.state.settings_store.serialized_values[key]


def register_oracle(*question_names):
    def add_oracle(oracle):
        ORACLES.update(dict.fromkeys(question_names, oracle))
        return oracle

    return add_oracle


def find_bin(value, low, high):
    return 0 if value < low else 1 if value <= high else 2


def classify_result(case, reference, label, score):
    """`score` is the probability of `label`, or the cosine if the model has no labels."""
    if not case.model.labels:
        return 2 - find_bin(round(score, 2), 0.5, 0.9), f"{score:z.2f}"
    if label != case.model.labels[reference.label]:
        return 2, f"“{label}” leads"
    change = round(score, 2) - round(float(reference.probabilities.max()), 2)
    return int(abs(change) > 0.1001), f"“{label}”"


def classify_bars(case, panel, is_native=False):
    reference = case.model.answer(case.prepare_pixels(is_native=is_native))
    return classify_result(case, reference, panel["rows"][0]["label"], panel["rows"][0]["fraction"])


@register_oracle("no-positions")
def compute_no_positions(case):
    reference, changed = case.run_model().answer, case.run_model(positions=False).answer
    label = case.model.labels and case.model.labels[changed.label]
    assert case.search_page("'position_mode': 'off'")
    if not case.model.labels:
        assert case.search_page(rf"'this photo'[^}}]*'{changed.support_for(reference):z.2f}'")
    return classify_result(case, reference, label, changed.support_for(reference))


@register_oracle("halfway")
def read_halfway(case):
    panel, index = case.find_panel("Block by block"), case.model.depth // 2 - 1
    label, score = panel["predicted_labels"][index], panel["scores"][index]
    return classify_result(case, case.run_model().answer, label, score)


@register_oracle("value-count")
def read_value_count(case):
    counts = case.search_page(r"\*\*([\d,]+) patches\*\* of .*? = \*\*([\d,]+) numbers").groups()
    total = np.prod([int(count.replace(",", "")) for count in counts])
    return 1 + np.sign(total - case.prepare_pixels().size), "{} of {}".format(*counts)


@register_oracle("copy")
def compute_copy(case):
    pixels, size = case.prepare_pixels(), int(case.get_setting("patch"))
    cut = pixels.reshape(len(pixels) // size, size, -1, size, pixels.shape[-1])
    steps = [cut, cut.swapaxes(1, 2), patchify(pixels, size)]
    return [np.shares_memory(pixels, step) for step in steps].index(False), case.get_setting(
        "stage"
    )


@register_oracle("remainder")
def read_remainder(case):
    assert case.search_page("InputError: ")
    return 2, f"leave {len(case.prepare_pixels()) % int(case.get_setting('patch'))} of"


@register_oracle("block-shape")
def compute_block_shape(case):
    run = case.run_model()
    assert run["1.mlp.sum"].shape == run["+positions"].shape
    return 2, f"hands on {run['1.mlp.sum'].shape}"


@register_oracle("largest-tensor")
def read_largest_tensor(case):
    name, size = case.search_page(r"largest tensor is `(.*?)`, with (.*?) numbers").groups()
    return ["image", "1.mlp.hidden", "1.attention.scores"].index(name), size


@register_oracle("blind", "one-token", "carry")
def read_shuffle(case):
    headline, name = get_panels(case.app)[0], case.question["name"]
    assert headline["title"].endswith("is the same." if name == "carry" else "blind to order.")
    token_bar = case.find_panel("Largest change")["rows"][-1]
    assert f"{token_bar['label']} differs only because" in headline["caption"]
    if name == "one-token":
        return 1, f"{token_bar['label']} changes by up to {token_bar['text']}"
    return 0, "rounding"


@register_oracle("work")
def read_work(case):
    size = case.model.patch_size // 2
    ratio = case.search_page(rf"patches of {size} make .*? and \*\*([\d.]+)× the work")[1]
    return find_bin(float(ratio), 3, 8), f"{ratio}× the work"


@register_oracle("memory")
def read_memory(case):
    row = max(case.find_panel("Peak memory")["rows"], key=lambda row: row["fraction"])
    return {"Activations": 1, "Attention scores": 2}.get(row["label"], 0), row["text"]


@register_oracle("wrong-axes")
def read_wrong_axes(case):
    return classify_bars(case, case.find_panel("With the bug"))


@register_oracle("worst-bug")
def read_worst_bug(case):
    bug_names = ["BGR", "sideways", "not normalised"]
    rows = {row["label"].split(" →")[0]: row for row in case.find_panel("Worst first")["rows"]}
    worst_name = min(bug_names, key=lambda name: float(rows[name]["text"]))
    return bug_names.index(worst_name), f"{worst_name} {rows[worst_name]['text']}"


@register_oracle("local-heads")
def compute_local_heads(case):
    run = case.run_model()
    distances = attention_distance(run["1.attention.weights"], run.grid)
    is_local = distances < uniform_distance(run.grid) / 2
    return 2 - int(is_local.any()) - int(is_local.all()), f"{is_local.sum()} of {len(is_local)}"


@register_oracle("self-weight")
def read_self_weight(case):
    run, values = case.run_model(), dict(case.find_panel("The arithmetic")["rows"])
    index = run.grid.first_patch_index + run.grid.center_patch_index
    ratio = run["1.attention.weights"][0, index, index] * run.grid.token_count
    return find_bin(ratio, 1, 10), values["weight = exp ÷ sum"]


@register_oracle("first-mlp")
def read_first_mlp(case):
    return classify_bars(case, case.find_panel("Without layer 1's MLP"))


@register_oracle("mixing")
def read_mixing(case):
    count = int(case.find_panel("With attention")["top_labels"][1].removeprefix("attention 1: "))
    return find_bin(count, 2, case.run_model().grid.token_count - 1), f"{count} of"


@register_oracle("design")
def read_design(case):
    all_series = case.find_panel("At the queries")["series"]
    index = int(np.argmax([series["points"][-1][1] for series in all_series]))
    name = all_series[index]["name"]
    assert name in get_panels(case.app)[0]["title"].lower()
    return index, f"with “{name}”,"


@register_oracle("rotation")
def compute_rotation(case):
    # With one token at every patch, the scores differ only by the rotation.
    run = case.run_model(tap={"+positions": lambda tokens: 0 * tokens + tokens[-1]})
    scores, grid = run["1.attention.scores"][0], run.grid
    first, last = grid.first_patch_index, grid.token_count - grid.column_count
    is_equal = np.isclose(scores[first, first + 1], scores[last, last + 1], atol=1e-3)
    return int(not is_equal), "in the bottom row"


@register_oracle("neighbor")
def compute_neighbor(case):
    grid, patch_index = case.run_model().grid, int(case.get_setting("tile"))
    table = get_position_table(case.model.weights, grid.row_count, grid.column_count)
    indices = [int(re.search(r"\d+", option)[0]) for option in case.question["options"]]
    cosines = cosine_similarity(table[-grid.patch_count :])[patch_index, indices]
    assert indices[1] == patch_index + grid.column_count
    panel = case.find_panel("One place against")
    assert panel["circled_cells"][patch_index] == indices
    assert all(
        f"{cosine:z.2f} to patch {index} " in str(panel["caption"])
        for index, cosine in zip(indices, cosines)
    )
    return cosines.round(2).argmax(), f"{cosines[1]:z.2f} to the one below"


@register_oracle("stretch")
def read_stretch(case):
    return classify_bars(case, get_panels(case.app)[-1], is_native=True)


@register_oracle("filters")
def read_filters(case):
    percent = case.search_page(r"carry \*\*(\d+)%")[1]
    return int(int(percent) > 50), f"{percent}%"


@register_oracle("deletion", "half-mask")
def read_mask(case):
    fraction = {"deletion": 0.3, "half-mask": 0.5}[case.question["name"]]
    masked_count = round(fraction * case.run_model().grid.patch_count)
    return classify_bars(case, case.find_panel(f"{masked_count} patches grey"))


@register_oracle("runner-up")
def compute_runner_up(case):
    indices = np.argsort(-case.run_model().answer.logits)[:2].tolist()
    maps = [explain(case.model, case.prepare_pixels(), index) for index in indices]
    assert case.model.labels[indices[1]] in case.find_panel("Evidence")["caption"]
    return int((maps[0] != maps[1]).any()), f"in {((maps[0] > 0) != (maps[1] > 0)).sum()} of"


@register_oracle("similar-patch")
def compute_similar_patch(case):
    run = case.run_model()
    cosines = cosine_similarity(run.tokens[run.grid.first_patch_index :])[0]
    row, column = divmod(cosines[1:].argmax() + 1, run.grid.column_count)
    return int(max(row, column) > 1), f"row {row}, column {column}"


@register_oracle("left-or-right")
def read_left_or_right(case):
    accuracy = np.mean(
        load_data_size_study()["tasks"]["which is left"]["accuracy"]["ViT, no positions"][-1]
    )
    assert case.search_page(f"or {accuracy:.0%} without position") and abs(accuracy - 0.5) < 0.05
    return 0, f"scores {accuracy:.0%}"


@register_oracle("whole-shift")
def read_whole_shift(case):
    assert case.find_panel("Patch tokens")["caption"] == "They change by 0% on average."
    return 0, "They change by 0% on average"


@register_oracle("head-size")
def compute_head_size(case):
    head_count = (case.model.embedding_width + 1) * len(case.find_panel("The new head")["rows"])
    old_count = (case.model.embedding_width + 1) * len(case.model.labels)
    total_count = case.model.parameter_count - old_count + head_count
    assert f"{head_count:,} of the {total_count:,}" in case.find_panel("The new head")["caption"]
    return find_bin(head_count / total_count, 0.01, 0.1), f"{head_count:,} of the {total_count:,}"


@register_oracle("text-cosine")
def read_text_cosine(case):
    [table] = (panel for panel in get_panels(case.app) if panel["kind"] == "Table")
    cosine = max((row[1] for row in table["rows"]), key=float)
    return find_bin(float(cosine), 0.4, 0.8), cosine


@register_oracle("leak")
def read_leak(case):
    leak_text, leak_count = case.search_page(r"((\d+) leaks?) across splits,").group(1, 2)
    return 1 + (leak_count != "0"), leak_text


@register_oracle("label-errors")
def read_label_errors(case):
    if case.search_page("No label in this set is likely"):
        return 0, "None of"
    count = int(case.search_page(r"(\d+) likely label error")[1])
    return min(count, 2), f"flags {count} photo"


def compute_match_cosines(case):
    runs = [case.model.run(case.prepare_pixels(name)) for name in ("coffee", "rocket")]
    first, second = (normalize_rows(run.tokens[run.grid.first_patch_index :]) for run in runs)
    cosines = second @ first[int(case.get_setting("match"))]
    assert case.search_page(f"The cosine of the best is {cosines.max():.2f}")
    return cosines, runs[1].grid


@register_oracle("match-location")
def compute_match_location(case):
    cosines, grid = compute_match_cosines(case)
    row, column = divmod(cosines.argmax(), grid.column_count)
    distance = max(abs(row - grid.row_count // 2), abs(column - grid.column_count // 2))
    return int(distance > 1), f"row {row}, column {column}"


@register_oracle("match-cosine")
def compute_match_cosine(case):
    cosine = round(float(compute_match_cosines(case)[0].max()), 2)
    return find_bin(cosine, 0.5, 0.8), f"is {cosine:.2f}"


@register_oracle("activation")
def read_activation(case):
    return classify_bars(case, case.find_panel("With the bug: its answer"), is_native=True)


@register_oracle("square-probe")
def read_square_probe(case):
    assert case.search_page("a bug that this probe cannot show")
    return 1, "no fault"
