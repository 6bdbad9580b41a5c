"""Mutation operators. Each makes one change to a function other than `__init__`."""

import ast
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

_OPERATORS = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div, ast.Add),
    ast.Div: (ast.Mult,),
}
_METHOD_PAIRS = [
    ("sin", "cos"),
    ("var", "std"),
    ("softmax", "log_softmax"),
    ("sqrt", "rsqrt"),
    ("exp", "abs"),
]
_METHODS = dict(_METHOD_PAIRS) | {second: first for first, second in _METHOD_PAIRS}


@dataclass(frozen=True)
class Mutant:
    description: str
    source: str


def generate_mutants(source: str) -> list[Mutant]:
    tree, mutants = ast.parse(source), {}
    for owner in [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]:
        attributes = sorted({node.attr for node in ast.walk(owner) if _is_self_attribute(node)})
        for function in owner.body:
            if not isinstance(function, ast.FunctionDef) or function.name == "__init__":
                continue
            names = {argument.arg for argument in function.args.args} - {"self"}
            names |= {
                n.id
                for n in ast.walk(function)
                if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            }
            for node in [node for statement in function.body for node in ast.walk(statement)]:
                for replacement in _mutate_node(node, sorted(names), attributes):
                    mutated_source = _replace_node(tree, node, replacement)
                    description = (
                        f"line {node.lineno}: {ast.unparse(node)} -> {ast.unparse(replacement)}"
                    )
                    mutants.setdefault(mutated_source, Mutant(description, mutated_source))
    return [*mutants.values()]


def _is_self_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"


def _replace_node(tree: ast.AST, node: ast.AST, replacement: ast.AST) -> str:
    return ast.unparse(copy.deepcopy(tree, {id(node): replacement}))


def _mutate_node(node: ast.AST, names: list[str], attributes: list[str]) -> Iterator[ast.AST]:
    match node:
        case ast.Assign() | ast.AugAssign():
            yield ast.Pass()
        case ast.Name(id=name, ctx=ast.Load()) if name in names:
            yield from (ast.Name(other) for other in names if other != name)
        case ast.Attribute(value=value, attr=name):
            if _is_self_attribute(node):
                yield from (ast.Attribute(value, other) for other in attributes if other != name)
            elif name in _METHODS:
                yield ast.Attribute(value, _METHODS[name])
            elif name in ("T", "mT"):
                yield value
        case ast.BinOp(left, operator, right):
            yield from (
                left,
                right,
                ast.BinOp(right, operator, left),
                ast.BinOp(node, operator, right),
                ast.BinOp(left, operator, node),
            )
            yield from (
                ast.BinOp(left, other(), right) for other in _OPERATORS.get(type(operator), ())
            )
        case ast.UnaryOp(ast.USub(), operand):
            yield operand
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + step) for step in (-1, 1))
        case ast.Constant(float(value)):
            yield from (ast.Constant(value * factor) for factor in (0.5, 2))
        case ast.Constant(str(pattern)) if "->" in pattern:
            yield from map(ast.Constant, _mutate_pattern(pattern))
        case ast.Call():
            yield from _mutate_call(node)


def _mutate_call(call: ast.Call) -> Iterator[ast.AST]:
    """Drop the call, apply it twice, or swap two of its arguments."""
    function, arguments, keywords = call.func, call.args, call.keywords
    if isinstance(function, ast.Attribute):
        yield function.value
        yield ast.Call(ast.Attribute(call, function.attr), arguments, keywords)
    if arguments:
        yield arguments[0]
        yield ast.Call(function, [call, *arguments[1:]], keywords)
    for first, second in combinations(range(len(arguments)), 2):
        swapped = [*arguments]
        swapped[first], swapped[second] = swapped[second], swapped[first]
        yield ast.Call(function, swapped, keywords)


def _mutate_pattern(pattern: str) -> Iterator[str]:
    """Replace one axis of an einsum or einops `pattern`, or swap two adjacent axes."""
    is_einops = bool(re.search(r"\w [\w(]", pattern))
    parts = re.split(r"(\w+)" if is_einops else r"(\w)", pattern)
    for index in range(1, len(parts), 2):
        for axis in sorted(set(parts[1::2])):
            yield "".join([*parts[:index], axis, *parts[index + 1 :]])
        # Within the last axis of a pattern, a swap only renumbers the features.
        is_feature_swap = re.fullmatch(r"[\w ]*\)\s*(->.*)?", "".join(parts[index:]))
        if index + 2 < len(parts) and not (set(parts[index + 1]) & set(",>") or is_feature_swap):
            yield "".join([*parts[:index], *parts[index : index + 3][::-1], *parts[index + 3 :]])
