"""The "Try this" component, and the prediction that it sends. See `js/questions.js`.

The URL holds the prediction and its question's settings. A verdict is never stored: each run
computes it, and resets the prediction if an input or a setting has changed.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import streamlit as st

from vitcore import InputError
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.catalog import QUESTION_BUILDERS
from vitui.app.questions.question import Question
from vitui.app.rendering import glossary
from vitui.app.rendering.components import register_component
from vitui.app.state.session_state import get_session_state, get_settings_store
from vitui.app.state.settings import PREDICTION
from vitviz import formatting
from vitviz.html_export import read_sources

_COMPONENT_KEY = "try this"
_SOURCES = read_sources(Path(__file__).parents[1])
_UNTRAINED_EXPLANATION = (
    "This model is untrained, so the result comes from its random weights. Choose a trained model "
    "to see what a ViT learns."
)


def apply_pending_prediction(context: PageContext) -> None:
    """Store the prediction that the browser sent, with its question's settings.

    Call this before the page reads a setting. The question is built from `context`, because the
    image or the model may have changed since the browser received it.
    """
    if not (request := get_session_state().pending_prediction):
        return
    for question in _list_questions(context):
        if question.name == request.get("name") and request.get("option") in question.options:
            prediction = _format_prediction(question, question.options.index(request["option"]))
            values = question.serialize_settings() | {PREDICTION.key: prediction}
            query_params = {key: value for key, value in values.items() if value is not None}
            get_settings_store().load_query_params(query_params, values)
    get_session_state().pending_prediction = None


def render_questions(context: PageContext) -> None:
    """Render the page's questions, and the verdict on the stored prediction, as one element."""
    questions = _list_questions(context)
    result = _compute_result(context, questions)
    texts = [text for question in questions for text in (question.prompt, *question.options)]
    if result:
        texts += [result.get("measurement", ""), result.get("explanation", "")]
    payload = {
        "questions": [
            {"name": question.name, "prompt": question.prompt, "options": question.options}
            for question in questions
        ],
        "result": result,
        "definitions": glossary.collect_definitions(texts),
        "store_id": get_settings_store().store_id,
        "last_request_id": get_session_state().last_prediction_id,
    }
    mount_component = register_component(
        "questions",
        html='<section aria-labelledby="title"><b id="title">Try this</b></section>',
        css=_SOURCES["terms.css"] + _SOURCES["questions.css"],
    )
    mount_component(
        key=_COMPONENT_KEY, data=json.dumps(payload).encode(), on_request_change=_receive_request
    )
    # No callback fires for a request that was sent while the component was unmounted.
    if _receive_request():
        st.rerun()


def _list_questions(context: PageContext) -> list[Question]:
    return QUESTION_BUILDERS[get_session_state().page_slug](context)


def _format_prediction(question: Question, option_index: int) -> str:
    return f"{question.name}.{option_index + 1}"


def _receive_request() -> bool:
    """Queue the browser's request if it is new and for this session. Return True if so."""
    request, state = st.session_state[_COMPONENT_KEY].get("request"), get_session_state()
    if not isinstance(request, dict) or request.get("store_id") != state.settings_store.store_id:
        return False
    request_id = request.get("id")
    if not isinstance(request_id, int) or request_id <= state.last_prediction_id:
        return False
    state.last_prediction_id, state.pending_prediction = request_id, request
    return True


def _find_prediction(
    context: PageContext, questions: Sequence[Question]
) -> tuple[Question, int] | None:
    """Return the stored prediction's question and option index. Reset a stale prediction."""
    if not PREDICTION.value:
        return None
    PREDICTION.bind_scope(
        model=context.key_registry.build_call_key(_find_prediction, (context.model,)),
        coordinates=context.coordinates,
        settings=frozenset(get_settings_store().query_params.items()),
    )
    for question in questions:
        for option_index in range(len(question.options)):
            if PREDICTION.value == _format_prediction(question, option_index) and all(
                get_settings_store().serialized_values.get(key) == value
                for key, value in question.serialize_settings().items()
            ):
                return question, option_index
    PREDICTION.reset_value()
    return None


def _compute_result(context: PageContext, questions: Sequence[Question]) -> dict[str, Any] | None:
    """Return the payload's `result`: see `QuestionResult` in `js/types.d.ts`."""
    if not (prediction := _find_prediction(context, questions)):
        return None
    question, predicted_index = prediction
    try:
        verdict = question.compute_verdict()
    except InputError as error:
        verdict = f"This cannot be run. {error}"
    store = get_settings_store()
    result = {
        "name": question.name,
        "predicted_index": predicted_index,
        "target": asdict(question.target),
        "setting_values": {key: store.serialized_values.get(key) for key in store.url_keys},
    }
    if isinstance(verdict, str):
        return result | {"measurement": verdict}
    if question.requires_training and not formatting.is_trained(context.model):
        verdict = replace(verdict, explanation=_UNTRAINED_EXPLANATION)
    is_correct = predicted_index in (verdict.option_index, *verdict.tied_indices)
    return result | {
        "correct_index": predicted_index if is_correct else verdict.option_index,
        "measurement": verdict.measurement,
        "explanation": verdict.explanation,
    }
