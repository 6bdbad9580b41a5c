"""Generator of the notebooks from their one source, `solutions/*.py`.

`python -m exercises.build` writes the blank notebooks, and `--solved DIRECTORY` the solved ones.
"""

import argparse
import json
import re
from pathlib import Path

from vitcore.exercises.steps import NOTEBOOK_DIRECTORY

SOLUTION_DIRECTORY = Path(__file__).parent / "solutions"
_SOLUTION_PATTERN = re.compile(r"^( +)# BEGIN SOLUTION\n(.*?) +# END SOLUTION\n", re.M | re.S)
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def build_notebook(source: str, is_solved: bool) -> str:
    """Return the JSON of the notebook for `source`, whose cells start with `# %%`."""
    source = _SOLUTION_PATTERN.sub(r"\2" if is_solved else r"\1raise NotImplementedError\n", source)
    cells: list[dict[str, object]] = []
    for cell_index, cell_source in enumerate(re.split(r"^# %%", source, flags=re.M)[1:]):
        header, _, text = cell_source.partition("\n")
        fields: dict[str, object] = {"cell_type": "code", "execution_count": None, "outputs": []}
        if "[markdown]" in header:
            fields, text = {"cell_type": "markdown"}, re.sub(r"^# ?", "", text, flags=re.M)
        lines = text.strip().splitlines(keepends=True)
        cells.append(fields | {"id": f"cell-{cell_index}", "metadata": {}, "source": lines})
    notebook = {"cells": cells, "metadata": _METADATA, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solved", type=Path, metavar="DIRECTORY")
    solved_directory = parser.parse_args().solved
    output_directory = solved_directory or NOTEBOOK_DIRECTORY
    output_directory.mkdir(parents=True, exist_ok=True)
    for source_path in SOLUTION_DIRECTORY.glob("*.py"):
        notebook_json = build_notebook(source_path.read_text("utf-8"), bool(solved_directory))
        (output_directory / f"{source_path.stem}.ipynb").write_text(notebook_json, "utf-8")


if __name__ == "__main__":
    main()
