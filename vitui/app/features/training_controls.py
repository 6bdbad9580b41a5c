"""Controls and figures for the live training run on the ViT vs CNN page."""

import streamlit as st

from vitcore import InputError
from vitcore.training.trainer import ModelVariant
from vitui.app.rendering.charts import render_chart
from vitui.app.rendering.figure_component import render_figure
from vitui.app.state import settings
from vitui.app.state.error_box import render_error
from vitui.app.state.session_state import get_session_state
from vitui.server import live_training
from vitui.server.live_training import TRAINING_STEP_COUNT, TrainingRun
from vitviz.figures import training as figures


def render_live_training(task_name: str) -> None:
    """Render the training controls and results for `task_name`.

    A fragment timer in the browser advances the run, so it pauses while the task is not displayed.
    """
    with st.container(horizontal=True, vertical_alignment="bottom"):
        settings.TRAINING_EXAMPLE_COUNT.render_buttons()
        settings.TRAINING_USE_POSITIONS.render_toggle()
        settings.TRAINING_USE_FLAT_RESHAPE.render_toggle()
        st.button("Train", type="primary", on_click=_start_training, args=[task_name])
        st.button("Stop", disabled=not _is_running(task_name), on_click=_stop_training)
    if error_message := get_session_state().training_error:
        get_session_state().training_error = ""
        render_error("Training has stopped.", error_message)
    get_session_state().is_training_timer_active = _is_running(task_name)
    st.fragment(_render_and_advance_run, run_every=0.5 if _is_running(task_name) else None)(
        task_name
    )


def _get_training_run(task_name: str) -> TrainingRun | None:
    """Return the session's training run if it was started on `task_name`."""
    training_run = get_session_state().training_run
    return training_run if training_run and training_run.task == task_name else None


def _is_running(task_name: str) -> bool:
    training_run = _get_training_run(task_name)
    return training_run is not None and training_run.is_running


def _start_training(task_name: str) -> None:
    _stop_training()
    vit_config = ModelVariant(
        uses_positions=settings.TRAINING_USE_POSITIONS.value,
        uses_flat_reshape=settings.TRAINING_USE_FLAT_RESHAPE.value,
    )
    example_count = int(settings.TRAINING_EXAMPLE_COUNT.get_valid_option())
    get_session_state().training_run = TrainingRun(task_name, example_count, vit_config)


def _stop_training() -> None:
    if training_run := get_session_state().training_run:
        live_training.stop_training(training_run)


def _render_accuracy_curves(training_run: TrainingRun) -> None:
    history_points = training_run.history.copy()
    parameter_counts = history_points[0].parameter_counts if history_points else {}
    accuracy_curves = {
        f"{model_name}, {parameter_count:,} parameters": [
            point.accuracies[model_name] for point in history_points
        ]
        for model_name, parameter_count in parameter_counts.items()
    }
    step_numbers = [point.step for point in history_points]
    render_chart(
        figures.build_accuracy_chart(
            training_run.description, step_numbers, accuracy_curves, TRAINING_STEP_COUNT
        ),
        key="training curves",
    )
    if not history_points:
        st.markdown(
            "Waiting for the first steps…" if training_run.is_running else "Stopped at the start."
        )
        return
    last_point = history_points[-1]
    accuracy_text = " and ".join(
        f"the {model_name} {accuracy:.0%}" for model_name, accuracy in last_point.accuracies.items()
    )
    summary_text = f"After {last_point.step} of {TRAINING_STEP_COUNT} steps: {accuracy_text}."
    if last_point.flat_reshape_accuracy is not None:
        summary_text += (
            f" Given the flat reshape now, the ViT scores {last_point.flat_reshape_accuracy:.0%}."
        )
    st.markdown(summary_text)


def _render_training_figure(task_name: str, training_run: TrainingRun | None) -> None:
    last_point = training_run.history[-1] if training_run and training_run.history else None
    if training_run and last_point and last_point.position_similarity is not None:
        conditions = f"{training_run.description}, after {last_point.step} steps"
        figure = figures.build_training_figure(
            task_name,
            last_point.position_similarity,
            training_run.vit_config.uses_flat_reshape,
            conditions,
        )
    else:
        figure = figures.build_training_figure(task_name, None)
    render_figure("training", figure)
    if training_run and not training_run.vit_config.uses_positions:
        st.caption("This ViT trains without position embeddings, so there are none to show.")


def _render_and_advance_run(task_name: str) -> None:
    _sync_timer(task_name)
    training_run = _get_training_run(task_name)
    chart_column, figure_column = st.columns([3, 2], gap="medium")
    with chart_column:
        stored_step_count = live_training.load_data_size_study()["steps"]
        st.markdown(
            f"A ViT and a CNN of about the same size train for {TRAINING_STEP_COUNT} steps, fewer "
            f"than the stored runs' {stored_step_count:,}. Accuracy is on pictures that "
            "neither trains on."
        )
        if training_run:
            _render_accuracy_curves(training_run)
        elif other_run := get_session_state().training_run:
            st.caption(
                f"Your run on “{other_run.task}” is set aside. Choose that task to return to it."
            )
    with figure_column:
        _render_training_figure(task_name, training_run)
    if training_run and training_run.is_running:
        try:
            live_training.advance_training(training_run)
        except InputError as error:
            get_session_state().training_error = str(error)
            _stop_training()
        _sync_timer(task_name)


def _sync_timer(task_name: str) -> None:
    """Rerun the page if the fragment's timer must start or stop. A fragment run cannot do that."""
    if get_session_state().is_training_timer_active != _is_running(task_name):
        st.rerun()
