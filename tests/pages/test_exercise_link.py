from vitcore.exercises.steps import EXERCISES, NOTEBOOK_DIRECTORY
from vitui.app.layout.exercise_link import EXERCISES_BY_PAGE
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG


def test_exercises_by_page_covers_every_page():
    assert EXERCISES_BY_PAGE.keys() == PAGE_SPECS_BY_SLUG.keys()
    assert {name for name, _ in EXERCISES_BY_PAGE.values()} <= {"", *EXERCISES}


def test_exercise_link_click_downloads_blank_notebook(open_page, server):
    page = open_page(f"{server.url}/patches?model=toy")
    with page.expect_download() as download:
        page.get_by_role("button", name="step 1 of the NumPy notebook").click()
    assert download.value.suggested_filename == "vit_numpy.ipynb"
    expected_bytes = (NOTEBOOK_DIRECTORY / "vit_numpy.ipynb").read_bytes()
    assert download.value.path().read_bytes() == expected_bytes
