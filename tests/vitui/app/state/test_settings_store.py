"""Scopes of settings, and snapshots of history entries."""

from vitui.app.state.history import History
from vitui.app.state.settings_store import SettingsStore


def test_bind_scope_resets_chosen_value_but_not_loaded_value():
    store = SettingsStore()
    store.bind_scope("truth", {"images": 1})
    store.set_value("truth", "2")
    store.bind_scope("truth", {"predictions": 1})
    assert store.serialized_values == {"truth": "2"}
    store.bind_scope("truth", {"predictions": 2})
    assert store.serialized_values == {}
    store.load_query_params({"truth": "3"}, ["truth"])
    store.bind_scope("truth", {"images": 2})
    assert store.serialized_values == {"truth": "3"}


def test_open_page_prefers_snapshot_to_url_of_requested_entry():
    history = History()
    history.open_page("patches", {}, {})
    entry_id = history.entry_id
    assert history.open_page("jigsaw", {"tile": "15"}, None) is None
    for requested_id, expected_params in [(entry_id, {"tile": "15"}), ("unknown", {"tile": "1"})]:
        history.request_entry({"number": 1, "id": requested_id, "query": "tile=1"})
        assert history.open_page("patches", {}, None) == expected_params
