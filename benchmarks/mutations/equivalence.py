"""The rule that discards mutants. It does not use `check_model`.

A mutant is discarded if it raises on a batch of 1 or 3, returns another shape or a non-finite
value, or is equivalent. It is equivalent if, on the same random weights, it returns the output of
the original with its weights unchanged, or with one of these changes in every block: a parameter or
a layer negated, two layers of one shape swapped, or the halves or thirds of a layer permuted. It is
also equivalent if it only reorders, scales or shifts the input features of nn.Linear layers, which
their weights absorb.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import combinations, permutations
from typing import Any

import torch
import torch.nn.functional as F

_TOLERANCE = 2e-3  # relative to the largest logit
StateDict = dict[str, Any]


class EquivalenceRule:
    def __init__(self, original: Any, image_size: tuple[int, int]) -> None:
        generator = torch.Generator().manual_seed(0)
        self._images = torch.randn(3, 3, *image_size, generator=generator)
        self._parameters = {}
        for name, parameter in original.named_parameters():
            values = torch.randn(parameter.shape, generator=generator)
            is_matrix = parameter.ndim > 1 and name.endswith("weight")
            scale = parameter[0].numel() ** -0.5 if is_matrix else 0.4
            self._parameters[name] = scale * values + float(parameter.detach().mean() > 0.5)
        self._linear_inputs: dict[str, Any] = {}
        self._run_with_hook(original, self._linear_inputs.__setitem__)
        self._outputs = [
            self._run(original, self._parameters | change, self._images)
            for change in _generate_changes(self._parameters)
        ]

    @staticmethod
    def _run(module: Any, parameters: StateDict, images: Any) -> Any:
        with torch.no_grad():
            return torch.func.functional_call(module.eval(), parameters, (images.clone(),))

    def _run_with_hook(self, module: Any, hook: Callable[[str, Any], Any]) -> Any:
        """Run `module`, with `hook(name, input)` able to replace the input of each nn.Linear."""
        with ExitStack() as stack:
            for name, layer in module.named_modules():
                if isinstance(layer, torch.nn.Linear):
                    stack.enter_context(
                        layer.register_forward_pre_hook(lambda _, args, n=name: hook(n, args[0]))
                    )
            return self._run(module, self._parameters, self._images)

    def _restore_features(self, name: str, actual: Any) -> Any:
        """Return the original's input if `actual` has its features in another order or scale."""
        expected = self._linear_inputs.get(name)
        if expected is None or expected.shape != actual.shape or expected[..., 0].numel() < 8:
            return None
        first, second = (
            F.normalize(rows - rows.mean(0), dim=0)
            for rows in (tensor.flatten(0, -2).double() for tensor in (actual, expected))
        )
        is_match = (first.T @ second).abs() > 1 - 1e-8
        return expected if is_match.any(0).all() and is_match.any(1).all() else None

    def classify(self, mutant: Any) -> str:
        """Return "crashed", "equivalent" or "kept"."""
        try:
            output = self._run(mutant, self._parameters, self._images)
            single_output = self._run(mutant, self._parameters, self._images[:1])
            shapes = (output.shape, single_output.shape)
        except Exception:  # a mutant can raise any exception
            return "crashed"
        if (
            shapes != (self._outputs[0].shape, self._outputs[0][:1].shape)
            or not output.isfinite().all()
        ):
            return "crashed"
        pairs = [(output, expected) for expected in self._outputs]
        pairs.append((self._run_with_hook(mutant, self._restore_features), self._outputs[0]))
        errors = (
            (actual - expected).abs().max() / expected.abs().max() for actual, expected in pairs
        )
        return "equivalent" if min(errors) < _TOLERANCE else "kept"


def _generate_changes(parameters: StateDict) -> Iterator[StateDict]:
    yield {}
    names_by_role = defaultdict(list)  # the same parameter or layer in every block
    for name in parameters:
        role = re.sub(r"(blocks|layers|heads)\.\d+", r"\1", name)
        for key in {role, re.sub(r"[._](weight|bias)$", "", role)}:
            names_by_role[key].append(name)
    for names in names_by_role.values():
        yield {name: -parameters[name] for name in names}
        for count in (2, 3):
            if all(parameters[name].ndim and len(parameters[name]) % count == 0 for name in names):
                for order in [*permutations(range(count))][1:]:
                    yield {
                        name: parameters[name].unflatten(0, (count, -1))[[*order]].flatten(0, 1)
                        for name in names
                    }
    for first_names, second_names in combinations(names_by_role.values(), 2):
        first, second = ([parameters[n] for n in names] for names in (first_names, second_names))
        if [tensor.shape for tensor in first] == [tensor.shape for tensor in second]:
            yield dict(zip(first_names + second_names, second + first))
