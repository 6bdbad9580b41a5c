"""A pytest plugin that collects each .ipynb or .py file as a submission, with a test per step.

Usage: `pytest -p vitcore.exercises.marking submissions/`
"""

from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from vitcore.errors import InputError
from vitcore.exercises.pytorch_vit import PYTORCH_EXERCISE
from vitcore.exercises.steps import EXERCISES
from vitcore.exercises.submission import Submission, read_submission
from vitcore.exercises.submission_process import SubmissionProcess


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--step-timeout",
        type=float,
        default=20,
        metavar="SECONDS",
        help="time allowed for each check and each top-level statement of a submission",
    )


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, Any, list[pytest.Collector]]:
    yield  # discard pytest's own collector, which would import a .py submission
    is_submission = file_path.suffix in (".ipynb", ".py")
    return [SubmissionFile.from_parent(parent, path=file_path)] if is_submission else []


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [
        report for status in ("passed", "failed") for report in terminalreporter.getreports(status)
    ]
    step_counts = Counter(report.location[0] for report in reports)
    passed_counts = Counter(report.location[0] for report in reports if report.passed)
    terminalreporter.section("steps passed")
    for filename, step_count in sorted(step_counts.items()):
        terminalreporter.line(f"{passed_counts[filename]:>2}/{step_count:<2}  {filename}")


class SubmissionFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            self.submission = read_submission(self.path)
        except InputError as error:  # a collection error would stop the marking of other files
            self.submission = Submission((), (str(error),), tuple(EXERCISES))
        for step_name in self.submission.step_names:
            prefix = (
                "" if step_name == PYTORCH_EXERCISE else f"step_{EXERCISES[step_name].number:02}_"
            )
            yield StepItem.from_parent(self, name=prefix + step_name, step_name=step_name)

    def setup(self) -> None:
        self.process = SubmissionProcess(self.submission, self.config.getoption("step_timeout"))

    def teardown(self) -> None:
        self.process.close()


class StepItem(pytest.Item):
    def __init__(self, *, step_name: str, **options: Any) -> None:
        super().__init__(**options)
        self.step_name = step_name

    def runtest(self) -> None:
        assert isinstance(self.parent, SubmissionFile)
        process = self.parent.process
        if message := process.check_step(self.step_name):
            for error in process.statement_errors:
                message += f"\nSkipped {error}"
            pytest.fail(message, pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"{self.path.name}: {self.name}"
