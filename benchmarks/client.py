"""A client for Streamlit's WebSocket protocol. Real browsers would compete for the server's CPU."""

import json
import time
from contextlib import closing, contextmanager
from urllib.parse import parse_qsl, urlencode

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from benchmarks.upload_client import TabStorage, UploadClient

_PAGE_TIMEOUT_SECONDS = 1800


@contextmanager
def connect_client(url, storage=None, /, **query_params):
    """Yield a new session. With the `storage` of an earlier one, it is a reload of that tab."""
    with (
        connect(
            f"ws{url[4:]}/_stcore/stream",
            open_timeout=120,
            max_size=None,
            ping_interval=None,
            max_queue=None,
        ) as socket,
        closing(UploadClient(url, storage or TabStorage())) as uploads,
    ):
        yield SimulatedClient(socket, uploads, query_params)


def parse_header(payload_bytes):
    """Return the JSON header of a payload, in which each array has a digest and no position."""
    header_end = 4 + int.from_bytes(payload_bytes[:4], "little")
    return json.loads(
        payload_bytes[4:header_end],
        object_hook=lambda fields: {key: value for key, value in fields.items() if key != "span"},
    )


class SimulatedClient:
    def __init__(self, socket, uploads, query):
        self.socket, self.uploads, self.query = socket, uploads, query
        self.widgets, self.errors = {}, uploads.errors
        self.figure_payloads = {}  # of the last script run, by figure name
        self.script_run_count = 0
        self._run_edit_count = 0  # the edits of the manifest that the last script run has seen

    def request_rerun(self, slug, *widget_states):
        message = BackMsg()
        message.rerun_script.page_name = "" if slug == "start" else slug
        message.rerun_script.query_string = urlencode(self.query)
        for widget_state in widget_states:
            message.rerun_script.widget_states.widgets.add(**widget_state)
        self.socket.send(message.SerializeToString())

    def run_page(self, slug, *widget_states):
        """Rerun page `slug` until it has seen every upload, and return the seconds until its last
        element arrives."""
        start_time = time.perf_counter()
        render_time = self._run_script(slug, *widget_states)
        while self.uploads.edit_count > self._run_edit_count:
            render_time = self._run_script(slug)
        return render_time - start_time

    def _run_script(self, slug, *widget_states):
        """Return the time at which the last element arrived."""
        render_time, deadline = None, time.monotonic() + _PAGE_TIMEOUT_SECONDS
        self.request_rerun(slug, *widget_states)
        while time.monotonic() < deadline:
            reply = ForwardMsg.FromString(self.socket.recv(timeout=_PAGE_TIMEOUT_SECONDS))
            match reply.WhichOneof("type"):
                case "new_session":  # the first message of each script run
                    self.script_run_count += 1
                    self.figure_payloads, render_time = {}, None
                case "page_info_changed":
                    self.query = dict(parse_qsl(reply.page_info_changed.query_string))
                case "delta":
                    self._record_delta(reply.delta)
                    if reply.delta.new_element.bidi_component.component_name == "questions":
                        render_time = time.perf_counter()
                case "script_finished" if reply.script_finished == reply.FINISHED_SUCCESSFULLY:
                    return render_time or time.perf_counter()
        raise TimeoutError(f"Page {slug!r} still reruns after {_PAGE_TIMEOUT_SECONDS} s.")

    def _record_delta(self, delta):
        element_type = delta.new_element.WhichOneof("type")
        element = (
            getattr(delta.new_element, element_type)
            if element_type
            else delta.add_block.tab_container
        )
        if getattr(element, "id", ""):
            widget_key = element.id.split("-", 2)[2].partition("--")[0]  # without its generation
            self.widgets[widget_key] = element.id, element_type
        if element_type == "bidi_component":
            match element.component_name:
                case "upload_sync":
                    self._sync_uploads(parse_header(element.bytes))
                case "file_request":
                    self.uploads.answer_file_request(json.loads(element.json))
                case "figure":
                    self.figure_payloads[widget_key.removeprefix("figure ")] = element.bytes
        if element_type == "exception" or (
            element_type == "alert" and element.format in (element.ERROR, element.WARNING)
        ):
            self.errors.append(str(element))

    def _sync_uploads(self, payload):
        uploads = self.uploads
        uploads.session_id, self._run_edit_count = payload["session_id"], payload["edit_count"]
        lacks_manifest = not uploads.version and (
            uploads.storage.manifest or payload["is_manifest_required"]
        )
        if lacks_manifest or uploads.version < payload["version"]:
            uploads.sync_manifest()

    def read_figures(self):
        """Return the JSON fields of each figure in the last script run, by name."""
        return {name: parse_header(data)["figure"] for name, data in self.figure_payloads.items()}

    def set_widget_value(self, slug, widget_key, value):
        self.query[widget_key] = value
        widget_id, element_type = self.widgets[widget_key]
        field_by_element_type = {
            "number_input": "double_value",
            "button_group": "string_array_value",
        }
        value_field = field_by_element_type.get(element_type, "string_value")
        return self.run_page(
            slug,
            {"id": widget_id, value_field: {"data": [value]} if "array" in value_field else value},
        )

    def upload_file(self, content, name="a.jpg", category="uploads", slug="start"):
        """Send a file, and return the seconds until page `slug` shows its result."""
        start_time = time.perf_counter()
        self.uploads.send_file(category, name, content)
        return time.perf_counter() - start_time + self.run_page(slug)

    def upload_set(self, files, category="photos", slug="your_photos"):
        """Send `files`, a dict of contents by path, and run page `slug` until it is complete."""
        self.uploads.send_set(category, files)
        self.run_page(slug)
