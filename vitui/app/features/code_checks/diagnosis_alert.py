"""The alert that displays a diagnosis as passed, failed or inconclusive."""

import streamlit as st

from vitcore import Diagnosis
from vitui.app.uploads.array_uploads import ArrayUpload


def render_diagnosis(
    diagnosis: Diagnosis, example_name: str | None, input_type: str, *, has_code_fixes: bool = False
) -> None:
    """Render `diagnosis` in an alert. If `has_code_fixes`, its fixes follow as a code block."""
    paragraphs = [
        f"{paragraph_text} **Fix:** {fix_text}"
        if fix_text and not has_code_fixes
        else paragraph_text
        for paragraph_text, fix_text in diagnosis.list_paragraphs()
    ]
    body_text, fault_list_text = "\n\n".join(paragraphs), ", ".join(diagnosis.faults)
    render_alert, icon, headline, example_headline = {
        "passed": (st.success, "check_circle", "Passed. No fault found.", "would pass."),
        "failed": (
            st.error,
            "cancel",
            f"Failed. Found: {fault_list_text}.",
            f"would fail, and report {fault_list_text}.",
        ),
        "inconclusive": (
            st.warning,
            "help",
            "Inconclusive. This is not a pass: part of the check could not run.",
            "would be inconclusive.",
        ),
    }[diagnosis.status]
    if example_name:  # neutral, so that it is not mistaken for a verdict on the user's code
        render_alert, headline = st.info, f"The check {example_headline}"
    render_alert(f"**{headline}** {body_text}", icon=f":material/{icon}:")
    code_fixes = [finding.fix for finding in diagnosis.findings if finding.fix]
    if has_code_fixes and code_fixes:
        with st.container(gap=None):
            st.markdown("**Fix:**")
            st.code("\n# or else\n".join(code_fixes), wrap_lines=True)
    if example_name not in (None, "correct") and not diagnosis.faults:
        st.caption(f"This example has a bug that this {input_type} cannot show.")


def describe_source(upload: ArrayUpload | None, example_name: str) -> str:
    return upload.name if upload else f"the example “{example_name}”"
