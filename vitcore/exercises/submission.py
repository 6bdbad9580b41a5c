"""A submitted notebook or script, as top-level statements that can run one at a time."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vitcore.errors import InputError
from vitcore.exercises.pytorch_vit import PYTORCH_EXERCISE
from vitcore.exercises.steps import EXERCISES

_MAGIC_PATTERN = re.compile(r"(\s*)([%!?]|[\w, ]+=\s*[%!]|[\w.]+\?+$)")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Lambda)
_DEMONSTRATION_CALLS = {*EXERCISES, "ViT", "check_exercise", "check_model", "explore"}


@dataclass(frozen=True)
class Statement:
    cell_name: str  # "cell 3", or a script's file name
    cell_source: str
    node: ast.stmt

    @property
    def location(self) -> str:
        return f"{self.cell_name}, line {self.node.lineno}"


@dataclass(frozen=True)
class Submission:
    statements: tuple[Statement, ...]
    syntax_errors: tuple[str, ...]
    step_names: tuple[str, ...]


def read_submission(path: Path) -> Submission:
    """Parse `path`, an .ipynb or .py file, without running it.

    Omit magics, statements with invalid syntax, and statements that only try the answers out.
    """
    statements: list[Statement] = []
    syntax_errors: list[str] = []
    cells = _read_cells(path)
    for cell_name, source in cells.items():
        nodes, errors = _parse_cell(source)
        statements += [
            Statement(cell_name, source, node) for node in nodes if not _is_demonstration(node)
        ]
        syntax_errors += [f"{cell_name}, line {error.lineno}: {error.msg}" for error in errors]
    is_pytorch = any(re.search(r"^class ViT\(.*Module", text, re.M) for text in cells.values())
    defined_names = {getattr(statement.node, "name", "") for statement in statements}
    step_names = [*EXERCISES] if not is_pytorch or "patchify" in defined_names else []
    step_names += [PYTORCH_EXERCISE] * is_pytorch
    return Submission(tuple(statements), tuple(syntax_errors), tuple(step_names))


def _read_cells(path: Path) -> dict[str, str]:
    text = path.read_text("utf-8-sig", errors="replace")
    if path.suffix == ".py":
        return {path.name: text}
    try:
        return {
            f"cell {cell_number}": "".join(cell["source"])
            for cell_number, cell in enumerate(json.loads(text)["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path.name} is not a Jupyter notebook: {error!r}.") from error


def _parse_cell(source: str) -> tuple[list[ast.stmt], list[SyntaxError]]:
    """Return the valid statements of `source`, with their line numbers, and its syntax errors."""
    first_word = next(iter(source.split()), "")
    if first_word.startswith("%%") and first_word not in _PYTHON_CELL_MAGICS:
        return [], []
    lines = re.split(r"\r\n?|\n", source.replace("\0", ""))
    errors: list[SyntaxError] = []
    while True:  # each pass replaces a magic or blanks at least one line
        try:
            return ast.parse("\n".join(lines)).body, errors
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if magic := _MAGIC_PATTERN.match(lines[index]):
                lines[index] = f"{magic[1]}pass"
                continue
            starts = [start for start, line in enumerate(lines) if re.match(r"[^\s#)\]}]", line)]
            if header := re.match(r"expected an indented block .* on line (\d+)", error.msg):
                index = int(header[1]) - 1
            start = max((start for start in starts if start <= index), default=0)
            stop = min((start for start in starts if start > index), default=len(lines))
            errors.append(error)
            if not any(lines[start:stop]):
                return [], errors
            lines[start:stop] = [""] * (stop - start)


def _is_demonstration(node: ast.stmt) -> bool:
    """Return True if `node` defines nothing, and calls an answer, a check or the app."""
    nodes = list(_walk_outside_definitions(node))
    if any(isinstance(child, (ast.FunctionDef, ast.ClassDef)) for child in nodes):
        return False
    return any(
        getattr(child.func, "id", getattr(child.func, "attr", "")) in _DEMONSTRATION_CALLS
        for child in nodes
        if isinstance(child, ast.Call)
    )


def _walk_outside_definitions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _DEFINITIONS):
        for child in ast.iter_child_nodes(node):
            yield from _walk_outside_definitions(child)
