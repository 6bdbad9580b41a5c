"""Recording of a training-mode pass in which each dropout mask is replaced by its expectation."""

import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from vitcore.pytorch.module_utils import iter_tensors
from vitcore.pytorch.recording import RecordedCall, Recording, get_storage_address

_QUANTILE_COUNT = 100_000
_aten = torch.ops.aten


@dataclass(frozen=True)
class RandomTensor:
    """An elementwise function of one call to the random number generator."""

    tensor: Any  # retained, so that its storage address is not reused
    shape: tuple[int, ...]  # of the random draw, before broadcasting
    quantiles: Any  # an element's value at equally spaced quantiles of the draw


@dataclass(frozen=True)
class DropoutCall:
    call: RecordedCall
    mask_shape: tuple[int, ...]
    mask_mean: float
    drop_rate: float


class ExpectationRecording(Recording):
    """With valid dropout and drop path, its output equals the output in eval mode."""

    def __init__(self, module: Any, batch: Any) -> None:
        self.dropout_calls: list[DropoutCall] = []
        self.unknown_operations: list[str] = []  # uses of random numbers other than dropout
        self._random_tensors: dict[int, RandomTensor] = {}
        self._initial_rng_state = _get_host_rng_state()
        super().__init__(module, batch)

    def _exit_module(self, *arguments: Any) -> None:
        if len(self._module_stack) == 1 and _get_host_rng_state() != self._initial_rng_state:
            self.unknown_operations.append("Python's or NumPy's random numbers")
        super()._exit_module(*arguments)

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if name == "native_dropout":  # the fused GPU kernel
            mask = self.__torch_dispatch__(_aten.bernoulli.p, (), (args[0], 1 - args[1]))
            scaled_mask = self.__torch_dispatch__(_aten.div.Tensor, (), (mask, 1 - args[1]))
            output = self.__torch_dispatch__(_aten.mul.Tensor, (), (args[0], scaled_mask))
            return output, mask.bool()
        if torch.Tag.nondeterministic_seeded in operation.tags:
            output = operation(*args, **kwargs)
            if (quantiles := _compute_quantiles(name, args)) is None:
                self._add_unknown_operation(name)
            else:
                draw = RandomTensor(output, tuple(output.shape), quantiles.to(output))
                self._random_tensors[get_storage_address(output)] = draw
            return output
        tensors = [*iter_tensors(args)]
        draws = [*filter(None, map(self._find_random_tensor, tensors))]
        if draws and not (operation.is_view or name.endswith("_like") or name.startswith("new_")):
            has_activation = any(map(self._is_activation, tensors))
            apply = self._apply_mask if has_activation else self._transform_mask
            if not draws[1:] and (output := apply(operation, draws[0], args, kwargs)) is not None:
                return output
            self._add_unknown_operation(name)
        return super().__torch_dispatch__(operation, (), args, kwargs)

    def _find_random_tensor(self, argument: Any) -> RandomTensor | None:
        if not torch.is_tensor(argument):
            return None
        return self._random_tensors.get(get_storage_address(argument))

    def _is_activation(self, argument: Any) -> bool:
        """Return True for a function of the image or of parameters, such as a position bias."""
        return torch.is_tensor(argument) and bool(
            self._get_producer(argument) or argument.requires_grad
        )

    def _add_unknown_operation(self, name: str) -> None:
        location = self._module_stack[-1] or "the model's own forward"
        self.unknown_operations.append(f"random numbers in torch's {name} in {location}")

    def _transform_mask(self, operation: Any, draw: RandomTensor, args: Any, kwargs: Any) -> Any:
        """Run `operation` on `draw` and on its quantiles. Return None unless elementwise."""
        name = operation.overloadpacket.__name__
        is_copy = name in ("repeat", "clone", "_unsafe_view")
        is_pointwise = torch.Tag.pointwise in operation.tags or name in ("_to_copy", "floor_")
        if not (is_copy or is_pointwise or name.strip("_") in ("gt", "ge", "lt", "le")):
            return None
        quantile_args = []
        for argument in args:
            if self._find_random_tensor(argument):
                quantile_args.append(draw.quantiles.clone())
            elif not torch.is_tensor(argument):
                quantile_args.append(argument)
            elif len(argument.unique()) == 1 and not argument.requires_grad:
                quantile_args.append(argument.flatten()[:1].repeat(_QUANTILE_COUNT))
            else:
                return None
        output = operation(*args, **kwargs)
        quantiles = draw.quantiles if is_copy else operation(*quantile_args, **kwargs)
        transformed_draw = replace(draw, tensor=output, quantiles=quantiles)
        self._retained_tensors.append(draw.tensor)
        self._random_tensors[get_storage_address(output)] = transformed_draw
        return output

    def _apply_mask(self, operation: Any, draw: RandomTensor, args: Any, _: Any) -> Any:
        """Multiply the activation in `args` by the mask's mean. Return None if it is no mask."""
        name, factors = operation.overloadpacket.__name__, draw.quantiles.double()
        mask = next(filter(self._find_random_tensor, args), None)
        activation, *other_activations = [*filter(self._is_activation, args)] or [None]
        if mask is None or activation is None or other_activations:
            return None
        is_recorded = bool(self._get_producer(activation))
        if not is_recorded and draw.shape != activation.shape:
            return None
        if name.startswith("masked_fill") and not torch.as_tensor(args[2]).any():
            factors = 1 - factors
        elif name == "where" and not args[2 if activation is args[1] else 1].any():
            factors = factors if activation is args[1] else 1 - factors
        elif name not in ("mul", "mul_"):
            return None
        if not ((factors == 0) | (factors == factors.max())).all():
            return None
        mean = float(factors.mean())
        is_in_place = name.endswith("_") and activation is args[0]
        multiply = _aten.mul_.Tensor if is_in_place else _aten.mul.Tensor
        mean_mask = torch.full_like(mask, mean, dtype=activation.dtype)
        output = super().__torch_dispatch__(multiply, (), (activation, mean_mask))
        if is_recorded:
            drop_rate = float((factors == 0).double().mean())
            self.dropout_calls.append(DropoutCall(self.calls[-1], draw.shape, mean, drop_rate))
        return output


def _compute_quantiles(operation_name: str, args: Any) -> Any:
    """Return the quantiles of a uniform or Bernoulli draw, or None for another distribution."""
    quantiles = (torch.arange(_QUANTILE_COUNT, dtype=torch.float64) + 0.5) / _QUANTILE_COUNT
    if operation_name in ("rand", "rand_like") or (operation_name == "uniform_" and not args[1:]):
        return quantiles
    if not operation_name.startswith("bernoulli"):
        return None
    # The dispatcher omits an argument that has its default value.
    default = 0.5 if operation_name == "bernoulli_" else args[0]
    probabilities = torch.as_tensor(args[1] if args[1:] else default).unique()
    return quantiles < float(probabilities) if len(probabilities) == 1 else None


def _get_host_rng_state() -> tuple[Any, ...]:
    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2]
