"""Server options, from command-line flags, Streamlit secrets and environment variables."""

import argparse
import os
import re
from collections.abc import Callable
from configparser import ConfigParser
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

import vitcore
from vitcore import MODELS, InputError, Model
from vitcore.checkpoints.config import Readout
from vitcore.model.weights import OutputType
from vitui.server import internals

DEFAULT_MODEL = "vit-small"
MATCHING_MODEL = "dinov2-small"
ZERO_SHOT_MODEL = "siglip-base"
DEFAULT_MEMORY_MB = 450  # under 690 MB in total, with Python, Streamlit and allocator overhead
_MIN_MEMORY_MB = 32


@dataclass(frozen=True)
class ModelSpec:
    """The `vitcore.load` arguments of a selectable model."""

    source: str
    like: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    readout: Readout | None = None
    output: OutputType | None = None
    labels: str | None = None
    heads: int | None = None
    transform: Literal["base"] | None = None
    resize: int | tuple[int, ...] | None = None
    crop: int | tuple[int, ...] | None = None
    interpolation: str | None = None

    def load_model(self) -> Model:
        return vitcore.load(**vars(self))


def _parse_floats(option_text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, option_text.strip("[]() ").split(",")))
    except ValueError:
        message = f"got {option_text!r}; expected one number or three comma-separated numbers"
        raise argparse.ArgumentTypeError(message) from None


def _parse_transform(option_text: str) -> str:
    if option_text != "base":
        raise argparse.ArgumentTypeError(
            f"got {option_text!r}; expected base. State any other preprocessing with --resize, "
            "--crop, --interpolation, --mean and --std"
        )
    return option_text


def _parse_size(option_text: str) -> int | tuple[int, ...]:
    match = re.fullmatch(r"([1-9]\d*)(?:\s*[x×,]\s*([1-9]\d*))?", option_text.strip("[]() "))
    if not match:
        raise argparse.ArgumentTypeError(
            f"got {option_text!r}; expected a size in pixels, such as 256 or 224x224"
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _parse_memory_mb(option_text: str) -> int:
    if not option_text.isdecimal() or int(option_text) < _MIN_MEMORY_MB:
        raise argparse.ArgumentTypeError(
            f"got {option_text!r}; expected an integer of at least {_MIN_MEMORY_MB} (MiB)"
        )
    return int(option_text)


def _parse_bool(option_text: str) -> bool:
    parsed_value = ConfigParser.BOOLEAN_STATES.get(option_text.lower())
    if parsed_value is None:
        raise argparse.ArgumentTypeError(f"got {option_text!r}; expected on, off, true or false")
    return parsed_value


_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "model": (
        str,
        "a hub ID, directory or file to add to the model list; the first is the default",
    ),
    "like": (str, "the base model that --model was fine-tuned from"),
    "transform": (_parse_transform, "base: training used the base model's preprocessing"),
    "resize": (_parse_size, "the resize: the short side, such as 256, or HEIGHTxWIDTH"),
    "crop": (_parse_size, "the center crop after --resize: one side, or HEIGHTxWIDTH"),
    "interpolation": (
        str,
        "the resize filter: bilinear, bicubic, nearest, lanczos, box or hamming",
    ),
    "mean": (_parse_floats, "the normalization mean: one number, or three separated by commas"),
    "std": (_parse_floats, "the normalization std: one number, or three separated by commas"),
    "readout": (str, "the input of the classification head: cls, mean, cls+mean or pooler"),
    "output": (str, "the interpretation of the logits: softmax, sigmoid or regression"),
    "labels": (str, "a text file with a class name on each line"),
    "heads": (int, "the attention head count, for a checkpoint without a config"),
    "photos": (str, "a directory or zip file of images for Your photos"),
    "photos_layout": (str, "the reading of --photos, such as split/class, if it has several"),
    "words": (_parse_bool, "off prevents users from downloading siglip-base (813 MB)"),
    "memory_mb": (_parse_memory_mb, "the memory budget for images, results and jobs, in MiB"),
    "share": (_parse_bool, "let other machines open the app"),
}
MODEL_OPTIONS = ("model", *(field.name for field in fields(ModelSpec)[1:]))


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _ModelOptionAction(argparse.Action):
    """An argparse action that groups each `--model` with the model options that follow it."""

    def __call__(self, _: Any, arguments: Any, value: Any, option_string: Any = None) -> None:
        option_groups = arguments.model_groups
        if not option_groups or (self.dest == "model" and "model" in option_groups[-1]):
            arguments.model_groups = [*option_groups, {}]
        arguments.model_groups[-1][self.dest] = value


def build_option_parser(use_defaults: bool = True) -> argparse.ArgumentParser:
    """Return the option parser. Flags override secrets, which override environment variables.

    If `use_defaults` is false, the parser reads flags only.
    """
    parser = argparse.ArgumentParser(
        "vit-explorer", allow_abbrev=False, epilog="Other options go to `streamlit run`."
    )
    defaults: dict[str, Any] = {}
    if use_defaults:
        defaults = {"VIT_MEMORY_MB": DEFAULT_MEMORY_MB, **os.environ, **internals.read_secrets()}
    parser.set_defaults(model_groups=[])
    for name, (parse_value, help_text) in _OPTIONS.items():
        action: Any = _ModelOptionAction if name in MODEL_OPTIONS else "store"
        # argparse converts a string default with `type`, as it does a flag's value.
        default = str(defaults.get(f"VIT_{name.upper()}", "")) or None
        optional_value_kwargs: dict[str, Any] = (
            {"nargs": "?", "const": True} if name == "share" else {}
        )
        parser.add_argument(
            format_flag(name),
            type=parse_value,
            default=default,
            action=action,
            help=help_text,
            **optional_value_kwargs,
        )
    return parser


def find_unknown_secrets() -> list[str]:
    known_keys = [f"VIT_{name.upper()}" for name in _OPTIONS]
    return [
        key
        for key in internals.read_secrets()
        if key.upper().startswith("VIT_") and key not in known_keys
    ]


def format_cli_error(error: Exception) -> str:
    """Return the message of a `vitcore.load` error, with each `name=` rewritten as `--name`."""
    message = re.sub(rf"\b({'|'.join(MODEL_OPTIONS)})=\s?", r"--\1 ", str(error))
    return re.sub(r" (?=[.,](\s|$))", "", message)  # `like=.` has no value after it


@cache
def get_options() -> argparse.Namespace:
    return build_option_parser().parse_known_args()[0]


def parse_custom_model_specs(arguments: argparse.Namespace) -> list[ModelSpec]:
    """Return a spec for each `--model`. Secrets supply defaults for the first model only."""
    defaults = {name: value for name in MODEL_OPTIONS if (value := getattr(arguments, name))}
    first_group, *later_groups = arguments.model_groups or [{}]
    option_groups = [
        option_group for option_group in (defaults | first_group, *later_groups) if option_group
    ]
    if option_groups and "model" not in option_groups[0]:
        flag = format_flag(next(iter(option_groups[0])))
        raise InputError(f"{flag} applies to a custom model, so it requires --model.")
    return [
        ModelSpec(*(option_group.get(name) for name in MODEL_OPTIONS))
        for option_group in option_groups
    ]


def has_custom_model() -> bool:
    """Return whether the host has set the default model with `--model`."""
    return bool(parse_custom_model_specs(get_options()))


@cache
def get_model_specs() -> dict[str, ModelSpec]:
    """Return the selectable models by display name. The first is the default."""
    built_in_specs = {name: ModelSpec(name) for name in (DEFAULT_MODEL, *MODELS[1:], "toy")}
    if get_options().words is False:
        del built_in_specs[ZERO_SHOT_MODEL]
    custom_specs: dict[str, ModelSpec] = {}
    for spec in parse_custom_model_specs(get_options()):
        base_name = Path(spec.source).name or "own model"
        if built_in_specs.get(base_name, spec) != spec:
            base_name += " (own)"
        name, suffix_number = base_name, 1
        while name in custom_specs:
            suffix_number += 1
            name = f"{base_name} ({suffix_number})"
        custom_specs[name] = spec
    return custom_specs | built_in_specs


def find_model_name(name: str) -> str | None:
    """Return the display name of the model whose display name or source basename is `name`."""
    for display_name, spec in get_model_specs().items():
        if name in (display_name, Path(spec.source).name):
            return display_name
    return None
