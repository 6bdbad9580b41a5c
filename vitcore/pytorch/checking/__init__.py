"""The checks behind `check_model`."""
