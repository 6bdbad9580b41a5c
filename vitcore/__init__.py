"""A Vision Transformer in NumPy. Start reading at `model/forward.py`."""

from vitcore.analysis.ablation import without
from vitcore.analysis.attention import (
    attention_distance,
    high_norm_tiles,
    rollout,
    survey_attention,
    uniform_distance,
)
from vitcore.analysis.cost import Cost, cost
from vitcore.analysis.design import Design
from vitcore.analysis.evidence import deletion_score, explain
from vitcore.analysis.logit_lens import answer_forming
from vitcore.analysis.mixing import rows_moved
from vitcore.analysis.pca import principal_components, token_colours
from vitcore.analysis.positions import embedding_filters, position_similarity
from vitcore.analysis.stream import residual_stream
from vitcore.analysis.wirings import WIRINGS, gradient_sizes
from vitcore.checkpoints.head_file import save_head
from vitcore.checkpoints.saving import save
from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.checks.input import check_input
from vitcore.checks.patchify import check_patchify
from vitcore.checks.pipelines import compare_inputs
from vitcore.checks.preprocess_search import score_recipes
from vitcore.datasets.audit.audit import Audit, audit_dataset
from vitcore.datasets.dataset import Dataset
from vitcore.datasets.evaluate import evaluate
from vitcore.datasets.reading.reader import read_dataset
from vitcore.datasets.report import Report
from vitcore.datasets.transfer import fit_head
from vitcore.errors import InputError
from vitcore.exercises.checker import check_exercise
from vitcore.images import read_image
from vitcore.loading import MODELS, load
from vitcore.model import Model, Run
from vitcore.model.answer import Answer
from vitcore.model.patches import Grid, patchify, shuffle, unpatchify
from vitcore.model.toy import toy_image
from vitcore.pytorch.model_check import check_model

__all__ = [
    "MODELS",
    "WIRINGS",
    "Answer",
    "Audit",
    "Cost",
    "Dataset",
    "Design",
    "Diagnosis",
    "Finding",
    "Grid",
    "InputError",
    "Model",
    "Report",
    "Run",
    "answer_forming",
    "attention_distance",
    "audit_dataset",
    "check_exercise",
    "check_input",
    "check_model",
    "check_patchify",
    "compare_inputs",
    "cost",
    "deletion_score",
    "embedding_filters",
    "evaluate",
    "explain",
    "fit_head",
    "gradient_sizes",
    "high_norm_tiles",
    "load",
    "patchify",
    "position_similarity",
    "principal_components",
    "read_dataset",
    "read_image",
    "residual_stream",
    "rollout",
    "rows_moved",
    "save",
    "save_head",
    "score_recipes",
    "shuffle",
    "survey_attention",
    "token_colours",
    "toy_image",
    "uniform_distance",
    "unpatchify",
    "without",
]
