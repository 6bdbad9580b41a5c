"""Glossary terms, with a tooltip on each term's first occurrence in a page."""

import html
import re
from collections.abc import Iterable

import streamlit as st

from vitui.app.state.session_state import get_session_state
from vitviz import Figure
from vitviz.panels.panel import resolve_text

# term -> (regular expression, definition)
TERMS = {
    "ViT": (
        r"ViTs?",
        "A Vision Transformer: a model that cuts a picture into patches and reads them as a "
        "transformer reads words.",
    ),
    "position embedding": (
        r"position embeddings?",
        "A vector for each place in the sequence, which is added to the token there. In the "
        "paper it is learned, and is the model's only clue to order.",
    ),
    "rotary positions": (
        r"rotary positions?|RoPE",
        "RoPE, a later way to encode place. The numbers of each query and key are rotated, in "
        "pairs, by angles that grow with the patch's row and column. A score then depends on the "
        "offset between two patches.",
    ),
    "distillation token": (
        r"distillation token",
        "A second learned token beside CLS. DeiT trains it to copy another model's answers.",
    ),
    "SwiGLU": (
        r"SwiGLU",
        "A gated MLP. It widens a token twice, and multiplies one result by SiLU, a relative of "
        "GELU, of the other.",
    ),
    "patch embedding": (
        r"patch embedding",
        "The matrix E, which turns the pixels of a patch into a token.",
    ),
    "CLS token": (
        r"CLS(?: token)?",
        "The class token: one learned token in front of the patches. It gathers from them by "
        "attention, and most ViTs work out the label from it.",
    ),
    "high-norm token": (
        r"high-norm (?:tokens?|patch(?:es)?)",
        "A token whose numbers have grown far larger than the others'. The model uses it as "
        "scratch space, so it says little about its own patch.",
    ),
    "attention head": (
        r"attention heads?|heads|(?<=each )head|(?<=one )head",
        "One of several attentions that run side by side in a block, each on its own share of "
        "the numbers.",
    ),
    "head": (
        r"head",
        "The end of a classifier, usually one linear layer. It turns the photo's embedding into "
        "one logit for each class.",
    ),
    "patch": (
        r"patch(?:es)?",
        "A small square of the picture, usually 16×16 pixels. Patches are numbered from 0, in "
        "reading order.",
    ),
    "token": (
        r"tokens?",
        "The vector that stands for one patch or word. CLS is token 0 where there is one, so "
        "patch 0 is then token 1.",
    ),
    "register": (
        r"registers?",
        "An extra learned token that gives the model scratch space, so that it need not borrow a "
        "patch's.",
    ),
    "embedding": (
        r"embeddings?",
        "A vector that stands for something. A photo's embedding is the one vector that the head "
        "reads.",
    ),
    "attention": (
        r"attention",
        "The step in which each token takes a weighted mean of all the tokens. It is the only "
        "way that patches learn of each other.",
    ),
    "MSA": (
        r"MSA",
        "Multi-head self-attention: the paper's name for the attention step of a block.",
    ),
    "query": (
        r"quer(?:y|ies)",
        "The vector with which a token asks. It is compared with every key.",
    ),
    "key": (
        r"keys?",
        "The vector with which a token answers. The better it matches a query, the more "
        "attention it gets.",
    ),
    "softmax": (
        r"softmax",
        "A function that turns any scores into positive shares that add up to 1.",
    ),
    "logit": (
        r"logits?",
        "A class's raw score, before softmax turns the scores into probabilities.",
    ),
    "block": (
        r"(?:encoder )?blocks?|(?<!last )(?<!linear )layers?",
        "A block, or layer, is attention followed by an MLP. The paper's ViTs stack 12 to 32. "
        "They are numbered from 1.",
    ),
    "MLP": (
        r"MLPs?",
        "A multi-layer perceptron, applied to each token by itself. The paper's is two linear "
        "layers with GELU between.",
    ),
    "GELU": (
        r"GELU",
        "A smooth function that lets positive numbers through and damps negative ones.",
    ),
    "LayerNorm": (
        r"LayerNorm",
        "A step that rescales each token's numbers to a mean of 0 and a deviation of 1, and then "
        "applies a learned gain and bias.",
    ),
    "pre-norm": (
        r"pre-norm",
        "LayerNorm comes before attention and the MLP, off the residual stream. In post-norm it "
        "comes after each sum.",
    ),
    "residual stream": (
        r"residual (?:stream|paths?)|residuals",
        "The tokens on their way through the model. Each part reads them and adds its result "
        "to them, so what earlier parts wrote is still there.",
    ),
    "tensor": (
        r"tensors?",
        "An array of numbers with any count of axes. Its shape lists the length of each.",
    ),
    "normalised": (
        r"normalised",
        "Shifted and scaled as in training, so that pixel values lie around 0 and not from 0 to "
        "255.",
    ),
    "gradient": (
        r"gradients?",
        "How much a result would change if a number inside the model were nudged.",
    ),
    "rollout": (
        r"rollout",
        "Attention followed through all the blocks, by multiplying their weights together.",
    ),
    "cosine": (
        r"cosines?",
        "How alike two vectors are in direction: 1 is the same, 0 unrelated, and −1 opposite.",
    ),
    "PCA": (
        r"PCA|principal components?",
        "Principal component analysis finds the few directions in which a set of vectors differ "
        "most.",
    ),
    "multiply-add": (
        r"multiply-adds?",
        "One multiplication and one addition, the unit of a matrix product's work. It is two "
        "FLOPs.",
    ),
    "CNN": (
        r"CNNs?|convolutions?",
        "A convolutional network slides small filters over the picture, so it looks nearby and "
        "treats every place alike.",
    ),
    "checkpoint": (
        r"checkpoints?",
        "The saved weights of a trained model, with the settings that go with them.",
    ),
}
_TERM_NAMES = list(TERMS)
# Code, math and quoted spans match without a group, so terms inside them are skipped.
_TERM_PATTERN = re.compile(
    r"`[^`]*`|\$[^$]*\$|“[^”]*”|(?<![\w-])(?:"
    + "|".join(f"({pattern})" for pattern, _ in TERMS.values())
    + r")(?![\w-])",
    re.IGNORECASE,
)


def reset_explained_terms() -> None:
    get_session_state().explained_terms = set()


def _consume_definition(match: re.Match[str]) -> str:
    """Return the matched term's definition on its first occurrence in the page, otherwise ""."""
    explained_terms = get_session_state().explained_terms
    if not match.lastindex:
        return ""
    term = _TERM_NAMES[match.lastindex - 1]
    if term in explained_terms:
        return ""
    if term == "head" and "heads" in match.string:  # an attention head, not the classifier head
        return ""
    explained_terms.add(term)
    return TERMS[term][1]


def render_markdown(markdown_text: str) -> None:
    """Render `markdown_text` unescaped, with term tooltips. Pass no user or checkpoint text."""

    def add_tooltip(match: re.Match[str]) -> str:
        if definition := html.escape(_consume_definition(match)):
            return f'<dfn tabindex="0" data-definition="{definition}">{match[0]}</dfn>'
        return match[0]

    st.markdown(_TERM_PATTERN.sub(add_tooltip, markdown_text), unsafe_allow_html=True)


def collect_new_terms(figure: Figure) -> dict[str, str]:
    """Return the definitions of the unexplained terms in the captions of `figure`, by term."""
    captions = (
        resolve_text(panel.caption, figure.selections)
        for panel in figure.leaf_panels
        if not panel.is_code
    )
    return collect_definitions(captions)


def collect_definitions(texts: Iterable[str]) -> dict[str, str]:
    """Return the definitions of the terms in `texts` that the page has not explained, by term."""
    matches = (match for text in texts for match in _TERM_PATTERN.finditer(text))
    return {match[0]: definition for match in matches if (definition := _consume_definition(match))}


def format_glossary() -> str:
    return "\n".join(f"- **{term}**: {TERMS[term][1]}" for term in sorted(TERMS, key=str.lower))
