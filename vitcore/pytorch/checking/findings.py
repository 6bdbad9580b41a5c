"""Accumulator for the results of the checks of a module."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.checks.model_bugs import get_generic_bug


class UnverifiedError(Exception):
    """A check met code that it can show neither correct nor wrong. The message says what."""


@dataclass
class FindingCollector:
    locations_by_finding: dict[Finding, list[str]] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    success_message: str = "No fault was found."

    def add_fault(self, fault: str, location: str, cause: str, fix: str = "") -> None:
        locations = self.locations_by_finding.setdefault(Finding(fault, cause, fix), [])
        locations.append(location or "the model's own forward")

    def add_known_bug(self, bug_name: str, location: str, fix: str = "") -> None:
        bug = get_generic_bug(bug_name)
        self.add_fault(bug.fault, location, bug.cause, fix or bug.correct_code)

    @contextmanager
    def record_unverified(self) -> Iterator[None]:
        """Add the message of an `UnverifiedError` to `unchecked`."""
        try:
            yield
        except UnverifiedError as error:
            self.unchecked.append(str(error))

    def has_fault(self, *faults: str) -> bool:
        return any(finding.fault in faults for finding in self.locations_by_finding)

    def build_diagnosis(self) -> Diagnosis:
        """Return a diagnosis in which a finding that recurs in several locations appears once."""
        findings = []
        for finding, locations in self.locations_by_finding.items():
            location, *other_locations = dict.fromkeys(locations)
            if other_locations:
                location += f" and {len(other_locations)} more"
            findings.append(replace(finding, location=location))
        return Diagnosis(
            tuple(findings),
            overview="" if findings or self.unchecked else self.success_message,
            differences=tuple(dict.fromkeys(self.differences)),
            unchecked=tuple(dict.fromkeys(self.unchecked)),
        )
