"""Load a transformers model so that no weight is left random, or left unused, without an error."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pr_support.errors import InputError

WEIGHTS, TOKENIZER = "model.safetensors", ("tokenizer.json", "tokenizer_config.json")


@contextmanager
def named_errors(name: str) -> Iterator[None]:
    """Report any failure to fetch or read the model `name` in one line."""
    try:
        yield
    except Exception as error:  # the Hub client, safetensors and transformers share no narrower class
        raise InputError(f"cannot load the weights '{name}': {str(error).strip().splitlines()[0]}") from error


def load_whole(model_class: Any, name: str, harmless: str = "$^", **options: Any) -> Any:
    """Load `name`, a folder or a Hub id. Only keys that match the pattern `harmless` may be missing or unused."""
    from transformers.utils import logging

    logging.set_verbosity_error()  # the checks below replace transformers' load report
    logging.disable_progress_bar()
    source = None if "state_dict" in options else name
    with named_errors(name):
        model, report = model_class.from_pretrained(
            source, output_loading_info=True, ignore_mismatched_sizes=True, **{"dtype": "float32"} | options
        )
    faults = {
        "missing": report["missing_keys"],
        "unused": report["unexpected_keys"],
        "of the wrong shape": [key for key, *_ in report["mismatched_keys"]],
    }
    for fault, keys in faults.items():
        if keys := sorted(key for key in keys if not re.search(harmless, key)):
            raise InputError(f"the weights '{name}' do not fit: {len(keys)} tensors are {fault}, such as {keys[0]}")
    return model


def fetch(name: str, also: Sequence[str] = ()) -> str:
    """Download a network's weights if they are not here yet, with their size and a progress bar.

    Returns what to load: the cache's folder, if that has the network and the files `also`. Given the name,
    transformers would ask the Hub about it again at every start.
    """
    import huggingface_hub as hub

    if Path(name).is_dir():
        return name
    with named_errors(name):
        weights, *others = (hub.try_to_load_from_cache(name, file) for file in (WEIGHTS, "config.json", *also))
        if weights is None:
            size = hub.get_hf_file_metadata(hub.hf_hub_url(name, WEIGHTS)).size or 0
            print(f"downloading {name} ({size / 1e6:.0f} MB) to {hub.constants.HF_HUB_CACHE}", file=sys.stderr)
            hub.utils.enable_progress_bars()
            hub.hf_hub_download(name, WEIGHTS)
    is_whole = all(isinstance(path, str) for path in (weights, *others))
    return str(Path(str(weights)).parent) if is_whole else name
