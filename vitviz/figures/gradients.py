"""The figure of the gradient norms in untrained stacks of each block design."""

from vitcore.arrays import Array
from vitviz.panels import Figure, Headline, Paragraph, Stack
from vitviz.panels.axes import Axis, format_power_of_ten
from vitviz.panels.charts import BLUE, GREEN, ORANGE, Chart, Line, LineChart

type GradientNorms = dict[str, dict[str, Array]]  # the result of `gradient_sizes`, by wiring


def rank_wirings(gradient_norms: GradientNorms) -> dict[str, float]:
    """Return each wiring's query gradient norm at the last layer, in descending order."""
    last_norms = {wiring: float(norms["queries"][-1]) for wiring, norms in gradient_norms.items()}
    return dict(sorted(last_norms.items(), key=lambda item: -item[1]))


def describe_last_gradients(gradient_norms: GradientNorms) -> str:
    norm_texts = (
        f"{format_power_of_ten(norm, digit_count=1)} with “{wiring}”"
        for wiring, norm in rank_wirings(gradient_norms).items()
    )
    return f"At the last layer's queries, the gradient is {', '.join(norm_texts)}."


def build_gradient_figure(gradient_norms: GradientNorms) -> Figure:
    best_wiring, *_ = rank_wirings(gradient_norms)
    depth = len(gradient_norms[best_wiring]["queries"])
    largest_wiring = max(gradient_norms, key=lambda wiring: gradient_norms[wiring]["output"].mean())
    headline = Headline(
        f"“{best_wiring.capitalize()}” keeps attention learning at depth.",
        caption="Attention learns where to look from the gradient at its queries. In an untrained "
        f"stack of {depth} layers, this design keeps the most of it.",
    )
    query_text = (
        f"{describe_last_gradients(gradient_norms)} The stack does not depend on your photo or "
        "model."
    )
    output_text = (
        f"**A large gradient at the output is not enough.** “{largest_wiring.capitalize()}” has "
        "the largest. But attention averages the tokens, and with no residuals they are all the "
        "same after a few layers. Then it makes no difference where a token looks, so the queries "
        "get no gradient. Post-norm does the same, more slowly."
    )
    columns = [
        (
            _build_chart(gradient_norms, "queries", "At the queries, which steer attention"),
            query_text,
        ),
        (_build_chart(gradient_norms, "output", "At each layer's output"), output_text),
    ]
    stacks = (Stack((chart, Paragraph(caption=text)), column_span=6) for chart, text in columns)
    return Figure([headline, *stacks])


def _build_chart(gradient_norms: GradientNorms, tensor_name: str, title: str) -> LineChart:
    """Return a chart of the norm at `tensor_name` by layer, with one line per wiring."""
    lines = [
        Line(wiring, range(1, len(norms[tensor_name]) + 1), norms[tensor_name], color, mode="lines")
        for (wiring, norms), color in zip(gradient_norms.items(), (BLUE, GREEN, ORANGE))
    ]
    y_axis = Axis("Gradient size, on a log scale", is_log=True)
    return Chart(title, lines, Axis("Layer"), y_axis, plot_height_px=210).to_panel()
