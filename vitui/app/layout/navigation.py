"""The page list and the navigation menu."""

from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from vitui.server.internals import StreamlitPage
from vitui.server.memory import JobKind
from vitui.server.options import MATCHING_MODEL
from vitviz.html_export import read_sources

_APP_DIRECTORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class PageSpec:
    section: str
    title: str
    question: str
    largest_job_kind: JobKind | None = "pass"  # None if the page runs no model
    intro: str = ""  # empty if the page renders the introduction itself
    preferred_model: str = ""  # the default on this page; see `features/preferred_model.py`

    @property
    def slug(self) -> str:
        return self.title.lower().replace(" ", "_")

    @property
    def path(self) -> str:
        return f"pages/{self.slug}.py"


_INPUT_SECTION = "An image is a sentence"
_MODEL_SECTION = "Inside the model"
_CUSTOM_SECTION = "Your own"
PAGE_SPECS = [
    PageSpec("", "Start", "What does a Vision Transformer do to my photo?", "record"),
    PageSpec(
        _INPUT_SECTION,
        "Patches",
        "How does a picture become a sequence?",
        intro="A transformer reads a sequence, so a ViT first cuts the picture into square patches "
        "and unrolls each into a row of numbers. This takes no learning, only a reshape and "
        "a transpose.",
    ),
    PageSpec(
        _INPUT_SECTION,
        "Shape trace",
        "What shape is it at every step?",
        intro="Each step of the model makes a tensor, and most bugs in a ViT are a wrong shape or "
        "a wrong order of axes. Here is every tensor of one pass, drawn to one scale.",
    ),
    PageSpec(_INPUT_SECTION, "Jigsaw", "Does the model know where a patch was?"),
    PageSpec(
        _INPUT_SECTION,
        "Cost",
        "Why 16×16, and will it fit?",
        None,
        intro="Smaller patches keep more detail, but they make more tokens, and attention scores "
        "every pair of tokens.",
    ),
    PageSpec(
        _INPUT_SECTION,
        "Wrong reshape",
        "What does the silent bug look like?",
        intro="Cut the patches with the axes in the wrong order, and the tensor still has the "
        "right shape, but each token holds the wrong pixels.",
    ),
    PageSpec(
        _MODEL_SECTION,
        "Attention",
        "Where does each token look?",
        "record",
        intro="Attention is how patches learn of each other. Each token's query is compared with "
        "every token's key, and softmax turns the scores into weights. A block usually "
        "has several heads that do this side by side.",
    ),
    PageSpec(
        _MODEL_SECTION,
        "Encoder block",
        "What does each part contribute?",
        "record",
        intro="A block, also called a layer, has two parts. Attention (MSA) moves information "
        "between tokens, and the MLP works on each token alone. Each reads a copy that has been "
        "through LayerNorm, "
        "which is called pre-norm, and adds its result to the residual stream.",
    ),
    PageSpec(_MODEL_SECTION, "Positions", "How does a sequence encode a grid?"),
    PageSpec(
        _MODEL_SECTION,
        "Why this label",
        "Which patches decided it?",
        "gradient",
        intro="A model can be right for the wrong reason. An evidence map follows the gradient of "
        "one class's logit back to the patches, to show which spoke for that class and which "
        "against.",
    ),
    PageSpec(
        _MODEL_SECTION,
        "ViT vs CNN",
        "Why does a ViT need more data?",
        intro="A CNN is built with two rules: look nearby, and treat every place alike. A ViT has "
        "neither, and must learn them from examples. The small models below show what that costs. "
        "In the paper's runs, further down, a ViT wins once it has many millions of photos.",
    ),
    PageSpec(_CUSTOM_SECTION, "Your labels", "Can it learn my classes?"),
    PageSpec(_CUSTOM_SECTION, "Your photos", "Which photos does it get wrong?"),
    PageSpec(
        _CUSTOM_SECTION,
        "Compare",
        "What do two photos, or two models, have in common?",
        "record",
        preferred_model=MATCHING_MODEL,
    ),
    PageSpec(
        _CUSTOM_SECTION,
        "Check my code",
        "Does my code do what I think it does?",
        intro="The worst bugs in a ViT raise no error: the model only gets a little worse. Save "
        "the tensor that your code makes, and this page names what is wrong with it.",
    ),
]
PAGE_SPECS_BY_SLUG = {spec.slug: spec for spec in PAGE_SPECS}


def group_pages_by_section() -> dict[str, list[PageSpec]]:
    specs_by_section: dict[str, list[PageSpec]] = {}
    for spec in PAGE_SPECS:
        specs_by_section.setdefault(spec.section, []).append(spec)
    return specs_by_section


def render_navigation() -> tuple[StreamlitPage, PageSpec]:
    """Render the menu, and return the requested page and its spec."""
    pages_by_section = {
        section: [st.Page(spec.path, title=spec.title) for spec in section_specs]
        for section, section_specs in group_pages_by_section().items()
    }
    page = st.navigation(pages_by_section, position="top")
    st.set_page_config(f"{page.title} · ViT Explorer", _APP_DIRECTORY / "icon.png", layout="wide")
    sources_by_filename = read_sources(_APP_DIRECTORY)
    st.html(f"<style>{sources_by_filename['style.css']}{sources_by_filename['terms.css']}</style>")
    return page, next(spec for spec in PAGE_SPECS if spec.title == page.title)
