"""The Streamlit layer: per-session code in `app`, and process-wide code in `server`."""

from vitui.launcher import explore

__all__ = ["explore"]
