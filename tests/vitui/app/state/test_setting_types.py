"""Widgets of settings, in a minimal app."""

from streamlit.testing.v1 import AppTest

MENU_SCRIPT = """
import streamlit as st
from vitui.app.state.session_state import get_settings_store
from vitui.app.state.setting_types import ChoiceSetting

get_settings_store().url_keys = ("menu",)
suffix = st.session_state.get("suffix", ".png")
ChoiceSetting("menu", "Menu", "a").render_selectbox(["a", "b"], format_func=lambda v: v + suffix)
"""


def get_acknowledged_widget(app):
    return app.session_state.state.settings_store.get_acknowledged_values()["widgets"]["menu"]


def test_selectbox_with_changing_labels_acknowledges_displayed_text():
    app = AppTest.from_string(MENU_SCRIPT, default_timeout=60).run()
    app.selectbox[0].select("b").run()
    assert get_acknowledged_widget(app) == {"key": "menu", "text": "b.png"}
    app.session_state.suffix = ".jpg"
    app.run()
    assert get_acknowledged_widget(app) == {"key": "menu--1", "text": "b.jpg"}
    assert app.selectbox("menu--1").value == "b"
