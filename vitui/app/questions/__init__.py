"""The "Try this" questions of every page."""
