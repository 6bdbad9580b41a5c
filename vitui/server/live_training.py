"""Live training for the ViT vs CNN page, and the stored results of the data size study."""

import json
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from vitcore.analysis.positions import resize_patch_positions
from vitcore.arrays import Array, cosine_similarity
from vitcore.training.tasks import IMAGE_SIZE, make_examples
from vitcore.training.trainer import PATCH_SIZE, ModelVariant, Trainer, make_held_out_examples
from vitui.server import sessions
from vitui.server.cache import Cache
from vitui.server.jobs import Job, get_job_queue
from vitui.server.memory import MB

TRAINING_STEP_COUNT = 400
_STEPS_PER_JOB = 5  # under 0.1 s, so that other sessions' jobs can interleave
_STEPS_PER_EVALUATION = 40
_BASE_JOB_BYTES = 48 * MB
_CACHE_KEY = "training"


@cache
def load_data_size_study() -> dict[str, Any]:
    return json.loads((Path(__file__).parent / "data_size_study.json").read_bytes())


@dataclass(frozen=True)
class TrainingMetrics:
    step: int
    accuracies: dict[str, float]
    parameter_counts: dict[str, int]
    # Cosine similarities of shape (16, 16); None if the ViT has no position embeddings.
    position_similarity: Array | None
    # The ViT's accuracy with the flat reshape applied after training; None before the last step.
    flat_reshape_accuracy: float | None


@dataclass(eq=False)
class TrainingRun:
    """The configuration and metric history of a training run. The history persists after a stop."""

    task: str
    example_count: int
    vit_config: ModelVariant
    history: list[TrainingMetrics] = field(default_factory=list)
    is_running: bool = True

    @property
    def description(self) -> str:
        description_text = f"{self.task.capitalize()}, {self.example_count:,} examples"
        if not self.vit_config.uses_positions:
            description_text += ", no positions"
        if self.vit_config.uses_flat_reshape:
            description_text += ", flat reshape"
        return description_text


@dataclass(frozen=True)
class _TrainingState:
    test_examples: tuple[Array, Array]
    trainers: dict[str, Trainer]
    training_run: TrainingRun


def stop_training(training_run: TrainingRun) -> None:
    training_run.is_running = False
    sessions.get_session().result_cache.remove(_CACHE_KEY)


def advance_training(training_run: TrainingRun) -> None:
    """Train both models in short jobs until `training_run.history` gains an entry.

    All progress is stored in the session's cache, so a rerun may interrupt this at any point.
    """
    history, session = training_run.history, sessions.get_session()
    target_history_length = min(len(history) + 1, TRAINING_STEP_COUNT // _STEPS_PER_EVALUATION)
    required_bytes = _BASE_JOB_BYTES + 2 * training_run.example_count * IMAGE_SIZE**2
    while training_run.is_running and len(history) < target_history_length:
        # The key prevents overlap with a job that an interrupted script run left running.
        job = Job(
            partial(_run_training_job, training_run, session.result_cache),
            required_bytes,
            session.usage,
            key=(session, _CACHE_KEY),
        )
        get_job_queue().submit_job(job).future.result()
        sessions.get_session()  # reading session state lets a rerun interrupt the loop
    if history and history[-1].step == TRAINING_STEP_COUNT:
        stop_training(training_run)


def _run_training_job(training_run: TrainingRun, session_cache: Cache) -> None:
    """Do one unit of work: create the trainers, train the one with fewer steps, or evaluate."""
    state = session_cache.get(_CACHE_KEY)
    if not training_run.is_running:
        return
    if state is None or state.training_run is not training_run:
        session_cache.put(_CACHE_KEY, _create_training_state(training_run), "progress")
        return
    history = training_run.history
    next_trainer = min(state.trainers.values(), key=lambda trainer: trainer.completed_step_count)
    target_step_count = min(TRAINING_STEP_COUNT, (len(history) + 1) * _STEPS_PER_EVALUATION)
    if next_trainer.completed_step_count < target_step_count:
        next_trainer.train_steps(_STEPS_PER_JOB)
    elif len(history) < TRAINING_STEP_COUNT // _STEPS_PER_EVALUATION:
        history.append(_compute_metrics(state))


def _create_training_state(training_run: TrainingRun) -> _TrainingState:
    train_examples = make_examples(training_run.task, training_run.example_count, seed=0)
    learning_rates = load_data_size_study()["tasks"][training_run.task]["rates"]
    trainers = {
        variant.architecture: Trainer(
            variant, train_examples, TRAINING_STEP_COUNT, learning_rates[variant.architecture]
        )
        for variant in (training_run.vit_config, ModelVariant("CNN"))
    }
    return _TrainingState(make_held_out_examples(training_run.task, 512), trainers, training_run)


def _compute_metrics(state: _TrainingState) -> TrainingMetrics:
    trainers, test_examples = state.trainers, state.test_examples
    vit_trainer = trainers["ViT"]
    variant, step_count = vit_trainer.variant, vit_trainer.completed_step_count
    grid_side = IMAGE_SIZE // PATCH_SIZE
    position_embeddings = resize_patch_positions(vit_trainer.weights, grid_side, grid_side)
    flat_reshape_accuracy = None
    if step_count == TRAINING_STEP_COUNT and not variant.uses_flat_reshape:
        flat_variant = replace(variant, uses_flat_reshape=True)
        flat_reshape_accuracy = vit_trainer.compute_accuracy(test_examples, flat_variant)
    return TrainingMetrics(
        step_count,
        {name: trainer.compute_accuracy(test_examples) for name, trainer in trainers.items()},
        {name: trainer.parameter_vector.size for name, trainer in trainers.items()},
        cosine_similarity(position_embeddings) if variant.uses_positions else None,
        flat_reshape_accuracy,
    )
