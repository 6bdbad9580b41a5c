"""The share of mechanical mutants of the NumPy solutions that `check_exercise` catches.

Usage: `python -m benchmarks.exercise_mutants [SOLUTION.py]`
"""

import ast
import copy
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vitcore
from exercises.build import SOLUTION_DIRECTORY
from vitcore.exercises.steps import EXERCISES

SOLUTION_PATH = SOLUTION_DIRECTORY / "vit_numpy.py"
_OPERATOR_SWAPS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Mod],
    ast.Pow: [ast.Mult],
    ast.MatMult: [ast.Mult],
}
_ATTRIBUTE_SWAPS = {"mean": "sum", "sum": "mean", "max": "min", "exp": "exp2", "sqrt": "abs"}
_VIT_SMALL_VALUES = {"patch_size": 16, "head_count": 6, "eps": 1e-6, "channel_count": 3}


def load_definitions(source: str) -> dict[str, Any]:
    """Run only the imports and function definitions of `source`, and return its globals."""
    definitions = ast.Import, ast.ImportFrom, ast.FunctionDef
    nodes = [node for node in ast.parse(source).body if isinstance(node, definitions)]
    exec(compile(ast.Module(nodes, []), SOLUTION_PATH, "exec"), namespace := {})
    return namespace


def _iter_replacements(node: ast.AST, names: list[str], keys: list[str]) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp(left, operator, right):
            yield from (left, right)
            for new_operator in _OPERATOR_SWAPS.get(type(operator), []):
                yield ast.BinOp(left, new_operator(), right)
            if not isinstance(operator, ast.Add | ast.Mult):
                yield ast.BinOp(right, operator, left)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(str(value)) if value in keys:
            yield ast.Constant(keys[keys.index(value) - 1])
        case ast.Name(name, ast.Load()) if name in names and len(names) > 1:
            yield ast.Name(names[names.index(name) - 1], ast.Load())
            if name in _VIT_SMALL_VALUES:
                yield ast.Constant(_VIT_SMALL_VALUES[name])
        case ast.Attribute(value, "T"):
            yield value
        case ast.Attribute(value, name) if name in _ATTRIBUTE_SWAPS:
            yield ast.Attribute(value, _ATTRIBUTE_SWAPS[name], ast.Load())
        case ast.Call(function, arguments, keywords):
            yield from arguments[:1]
            for index in range(len(arguments) - 1):
                swapped = [*arguments[:index], arguments[index + 1], arguments[index]]
                yield ast.Call(function, swapped + arguments[index + 2 :], keywords)
            for keyword in keywords:
                yield ast.Call(function, arguments, [k for k in keywords if k is not keyword])
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(left), operator, right)):
            if name == left:
                yield ast.AugAssign(ast.Name(name, ast.Store()), operator, right)


def iter_mutants(source: str, function_name: str) -> Iterator[str]:
    """Yield each distinct source of `function_name` that differs from `source` in one AST node."""
    function = next(
        node for node in ast.parse(source).body if getattr(node, "name", "") == function_name
    )
    nodes = list(ast.walk(function))
    names = [node.arg for node in nodes if isinstance(node, ast.arg)]
    names += [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    subscripts = [node.slice for node in nodes if isinstance(node, ast.Subscript)]
    keys = [node.value for node in subscripts if isinstance(getattr(node, "value", 0), str)]
    known_sources = {ast.unparse(function)}
    for node in nodes:
        for replacement in _iter_replacements(node, [*dict.fromkeys(names)], keys):
            # deepcopy returns the memo's entry in place of the node.
            mutant = copy.deepcopy(function, {id(node): replacement})
            mutant_source = ast.unparse(ast.fix_missing_locations(mutant))
            if mutant_source not in known_sources:
                known_sources.add(mutant_source)
                yield mutant_source


def check_mutant(namespace: dict[str, Any], name: str, mutant_source: str) -> vitcore.Diagnosis:
    exec(mutant_source, namespace := dict(namespace))
    return vitcore.check_exercise(name, namespace[name])


def main() -> None:
    source = Path(sys.argv[1] if sys.argv[1:] else SOLUTION_PATH).read_text("utf-8")
    namespace = load_definitions(source)
    fault_counts: Counter[str] = Counter()
    for name in EXERCISES:
        assert vitcore.check_exercise(name, namespace[name]), f"The solution of {name} fails."
        for mutant_source in iter_mutants(source, name):
            diagnosis = check_mutant(namespace, name, mutant_source)
            fault_counts[diagnosis.faults[0] if diagnosis.faults else "passed"] += 1
            if diagnosis:
                original = next(n for n in ast.parse(source).body if getattr(n, "name", 0) == name)
                lines = set(mutant_source.splitlines()) - set(ast.unparse(original).splitlines())
                print(f"Passed, in {name}: {lines.pop().strip()}", flush=True)
    mutant_count = fault_counts.total()
    print(f"Caught {mutant_count - fault_counts['passed']} of {mutant_count}: {fault_counts}")


if __name__ == "__main__":
    main()
