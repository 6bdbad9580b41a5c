from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st

from vitcore import check_input, compare_inputs
from vitcore.checks import model_bugs
from vitcore.checks.patch_faults import diagnose_patches
from vitui.app.compute.page_context import PageContext
from vitui.app.features.code_checks.model_tab import render_model_tab
from vitui.app.features.code_checks.patchify_tab import render_patchify_tab
from vitui.app.features.code_checks.preprocessing_tab import render_preprocessing_tab
from vitui.app.layout import page
from vitui.app.state import settings
from vitui.app.uploads.file_uploads import get_upload_store

page_context = page.begin_page()
TAB_SPECS: dict[str, tuple[Callable[[PageContext], None], list[Any]]] = {
    "My preprocessing": (
        render_preprocessing_tab,
        [compare_inputs if get_upload_store().get_files("training") else check_input],
    ),
    "My patchify": (
        render_patchify_tab,
        [diagnose_patches],
    ),
    "My model": (
        render_model_tab,
        [model_bugs.forward_with_bugs],
    ),
}
render_tab, source_functions = TAB_SPECS[settings.CHECK_TAB.render_tabs()]
render_tab(replace(page_context, resolution=None, is_uncropped=False))
st.caption(
    "None of your code runs here. In your own tests, call `vitcore.check_patchify`, "
    "`check_input`, `compare_inputs` and `check_model`."
)
page.end_page(page_context, source_functions)
