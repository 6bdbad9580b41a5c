"""Server startup: option validation, the warm-up and the startup message."""

import argparse
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import streamlit as st

from vitcore import InputError, read_dataset
from vitcore.datasets.reading.reading import AmbiguousLayoutError
from vitui.app import warm_up
from vitui.app.layout.sharing import build_public_url
from vitui.server import options
from vitui.server.memory import MB
from vitui.server.models import count_unmapped_bytes


def validate_options() -> None:
    """Exit with an error message if an option is invalid or a custom model cannot be served."""
    arguments, unknown_flags = options.build_option_parser().parse_known_args()
    try:
        if unknown_names := unknown_flags + options.find_unknown_secrets():
            raise InputError(
                f"{unknown_names[0]} is not a known option. See docs/deploying.md, or --help."
            )
        _validate_photos(arguments)
        for model_spec in options.parse_custom_model_specs(arguments):
            model = model_spec.load_model()
            required_mb = count_unmapped_bytes(model) // MB
            if not model.preprocess_config.mean:
                raise InputError(
                    f"--model {model_spec.source!r} does not state its preprocessing. Pass "
                    "--transform base if training used the base model's, or --mean and --std "
                    "with --resize, --crop and --interpolation."
                )
            model.validate_output_stated()
            if required_mb >= arguments.memory_mb:
                raise InputError(
                    f"--model {model_spec.source!r} requires {required_mb} MB to load; the "
                    f"budget is {arguments.memory_mb} MB. Allow more with --memory-mb."
                )
    except InputError as error:
        sys.exit(f"ViT Explorer did not start. {options.format_cli_error(error)}")


def _validate_photos(arguments: argparse.Namespace) -> None:
    if not arguments.photos:
        if arguments.photos_layout:
            raise InputError("--photos-layout applies to a dataset, so it requires --photos.")
        return
    try:
        dataset = read_dataset(arguments.photos, arguments.photos_layout)
    except AmbiguousLayoutError as error:
        raise InputError(
            f"--photos can be read in {len(error.readings)} ways. Select one:\n"
            + error.format_readings("--photos-layout ")
        ) from error
    except InputError as error:
        raise InputError(f"--photos cannot be read. {error}") from error
    if not dataset.samples:
        raise InputError(
            f"--photos is {arguments.photos!r}; expected a directory or a zip file that contains "
            "images."
        )
    print(f"--photos has {dataset}", flush=True)


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    url = f"http://localhost:{st.get_option('server.port')}/{st.get_option('server.baseUrlPath')}"
    if public_url := build_public_url(url, {}):
        access_message = f"Anyone who can reach this machine can open it too, at {public_url}"
    elif options.get_options().share:
        access_message = "Sharing is on, but the server listens on no network address. Use a proxy."
    else:
        access_message = (
            "Only this machine can open it. To share it, run `streamlit run app.py -- --share` "
            "or `vit-explorer --share`, or set the secret VIT_SHARE = true."
        )
    print(f"ViT Explorer is at {url}\n{access_message}", flush=True)
    if not st.get_option("server.headless"):  # Streamlit opens no browser for an st.App
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    async with warm_up.run_in_background():
        yield
