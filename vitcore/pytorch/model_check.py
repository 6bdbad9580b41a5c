"""Entry point of the checks of a PyTorch ViT. Importing this module does not import torch."""

from typing import Any

from vitcore.checks.diagnosis import Diagnosis
from vitcore.errors import InputError
from vitcore.model import Model
from vitcore.validation import describe_value, is_torch_module, validate_int, validate_size
lazy from vitcore.pytorch import module_utils
lazy from vitcore.pytorch.checking import behavior, reference


def check_model(
    module: Any,
    image: int | tuple[int, int] | None = None,
    patch: int | None = None,
    channels: int = 3,
    *,
    against: Model | None = None,
) -> Diagnosis:
    """Return a diagnosis of `module`, a trained or untrained ViT with (B, C, H, W) input.

    If `against` is set, `module` must hold that model's weights, and the two are compared step by
    step.
    """
    if not is_torch_module(module):
        description = (
            f"the class {module.__name__}" if isinstance(module, type) else describe_value(module)
        )
        raise InputError(f"module is {description}; expected a torch.nn.Module instance.")
    if not isinstance(against, Model | None):
        raise InputError(
            f"against is {describe_value(against)}; expected a model from vitcore.load."
        )

    image_size = None if image is None else validate_size("image", image)
    with module_utils.isolate_rng():
        if against:
            return reference.compare_with_reference(module, against, image_size)
        if not (image_size := image_size or module_utils.get_image_size(module)):
            raise InputError(
                "image is None and module has no img_size or image_size attribute; expected the "
                "input size, as in image=32, patch=4, channels=3."
            )
        patch = None if patch is None else validate_int("patch", patch, minimum=1)
        return behavior.check_behavior(
            module, image_size, patch, validate_int("channels", channels, minimum=1)
        ).build_diagnosis()
