"""The page's public URL and its QR code."""

from functools import partial
from urllib.parse import urlencode, urlsplit

import segno
import streamlit as st

from vitui.app.state.session_state import get_session_state, get_settings_store
from vitui.server import internals, options
from vitui.server.access import is_local_host
from vitui.server.source_images import SAMPLE_CREDITS

_CLOUD_FRAME_PREFIX = "/~/+"  # Community Cloud serves the app there, inside an iframe


def build_public_url(url: str, query_params: dict[str, str]) -> str | None:
    """Return `url` with `query_params` and a remotely reachable host, or None if there is none."""
    if not options.get_options().share:
        return None
    url_components = urlsplit(url)
    url_components = url_components._replace(
        path=url_components.path.removeprefix(_CLOUD_FRAME_PREFIX), query=urlencode(query_params)
    )
    if not is_local_host(url_components.hostname):
        return url_components.geturl()
    bind_address = st.get_option("server.address")
    if bind_address in (None, "0.0.0.0", "::"):
        bind_address = internals.get_internal_ip()
    if not bind_address or is_local_host(bind_address):
        return None
    return url_components._replace(netloc=f"{bind_address}:{url_components.port or 80}").geturl()


def render_qr_button() -> None:
    """Render the button, and its dialog from a click until it is dismissed."""
    st.button("QR code for this page", type="tertiary", on_click=_set_dialog_open, args=[True])
    if get_session_state().is_qr_dialog_open:
        _render_qr_dialog(get_settings_store().query_params)


def _set_dialog_open(is_open: bool) -> None:
    get_session_state().is_qr_dialog_open = is_open


@st.dialog("Open this page on a phone", on_dismiss=partial(_set_dialog_open, False))
def _render_qr_dialog(query_params: dict[str, str]) -> None:
    public_url = build_public_url(st.context.url or "", query_params)
    if public_url is None:
        st.markdown(
            "Only this machine can open the app. To let others in, start it again with "
            "`streamlit run app.py -- --share` or `vit-explorer --share`."
        )
        return
    try:
        st.image(segno.make_qr(public_url).png_data_uri(scale=12, border=2), width="stretch")
    except segno.DataOverflowError:
        st.markdown("This link is too long for a QR code. Clear some swaps or painted patches.")
    if query_params.get("photo", "coffee") not in SAMPLE_CREDITS:
        st.warning("No link carries your photo, so others will see a sample.")
    st.code(public_url, language=None, wrap_lines=True)
