"""Recording that rewrites (e @ v) / e.sum() as (e / e.sum()) @ v, the form that checks expect."""

from typing import Any

import torch

from vitcore.pytorch.checking.graph import find_upstream, is_close, is_product
from vitcore.pytorch.probing.replay import get_argument_view
from vitcore.pytorch.recording import Recording

_aten = torch.ops.aten


class CanonicalRecording(Recording):
    """A division is rewritten only if both forms give the same values."""

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        record = super().__torch_dispatch__
        product = self._get_producer(args[0]) if operation is _aten.div.Tensor else None
        if not (product and product.name in ("mm", "bmm") and is_product(product)):
            return record(operation, (), args, kwargs)
        mixed, denominator = args

        def select_view(tensor: Any) -> Any:
            return tensor.as_strided(mixed.shape, mixed.stride(), mixed.storage_offset())

        for index, key_axis in enumerate((-1, -2) if self._get_producer(denominator) else ()):
            if not any(call.name == "exp" for call in find_upstream([product.parents[index]])):
                continue
            operands = [get_argument_view(product, 0), get_argument_view(product, 1)]
            exponentials = operands[index]
            operands[index] = exponentials / exponentials.sum(key_axis, keepdim=True)
            if is_close(select_view(product.operation(*operands)), mixed / denominator, 1e-4):
                sums = record(_aten.sum.dim_IntList, (), (exponentials, [key_axis], True))
                operands[index] = record(operation, (), (exponentials, sums))
                return select_view(record(product.operation, (), tuple(operands)))
        return record(operation, (), args, kwargs)
