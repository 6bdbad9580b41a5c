"""`python -m vitcore.exercises` copies the blank notebooks to the working directory."""

from pathlib import Path

from vitcore.exercises.steps import NOTEBOOK_DIRECTORY

for source_path in sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")):
    if Path(source_path.name).exists():
        print(f"Kept {source_path.name}, which already exists.")
    else:
        source_path.copy(source_path.name)
        print(f"Wrote {source_path.name}.")
