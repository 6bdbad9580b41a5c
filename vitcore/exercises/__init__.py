"""Exercises in which a learner writes a ViT: the notebooks, their checks and their marking."""

from vitcore.exercises.checker import remove_fixes
from vitcore.exercises.figures import show_predictions
from vitcore.exercises.parameters import export_parameters

__all__ = ["export_parameters", "remove_fixes", "show_predictions"]
