"""The weights of the ranker and the checker, as JSON: those in the package, or those that a project has trained."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from blackbox.config.files import read_text
from blackbox.trace.errors import StoreError, UsageError, say

SHIPPED_FILE = Path(__file__).with_name("weights.json")
_FILE = "weights.json"
_PREVIOUS_FILE = "weights.previous.json"
_ByFeature = dict[str, Annotated[float, msgspec.Meta(ge=-1000, le=1000)]]


class Weights(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    # The checker flags a step whose score is above this.
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)]
    ranker: _ByFeature
    checker: _ByFeature

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


@functools.cache
def shipped_weights() -> Weights:
    return msgspec.json.decode(SHIPPED_FILE.read_bytes(), type=Weights)


def load_weights(store: str | os.PathLike[str] | None) -> Weights:
    """Return the weights that were trained in the store with this folder, or else the shipped ones."""
    if store is None or not os.path.exists(path := Path(store, _FILE)):
        return shipped_weights()
    try:
        return msgspec.json.decode(read_text(path), type=Weights)
    except (msgspec.DecodeError, UsageError, RecursionError) as error:
        raise StoreError(
            f"The trained weights in {path} are damaged: {str(error).rstrip('.')}. Make them again with "
            "`blackbox train`, or drop them with `blackbox train --undo`."
        ) from None


def weights_or_shipped(store: str | os.PathLike[str] | None) -> Weights:
    """Load the store's weights for work that must go on without them, such as supervising or showing a run."""
    try:
        return load_weights(store)
    except StoreError as error:
        say(f"warning: {error} Until then, steps are checked with the shipped ones.")
        return shipped_weights()


def save_weights(store: Path, weights: Weights) -> Path:
    """Put the weights to use in a store, and keep those that they replace, unless those are damaged."""
    path = store / _FILE
    try:
        replaced = load_weights(store)
    except StoreError:
        replaced = None
    if replaced and replaced != weights and path.exists():
        _write(store / _PREVIOUS_FILE, replaced)
    _write(path, weights)
    return path


def undo_training(store: Path) -> Literal["previous", "shipped"]:
    """Go back to the weights from before the last training, and return which those are."""
    path, previous = store / _FILE, store / _PREVIOUS_FILE
    if not path.exists():
        raise UsageError("There is no training to undo: this store uses the shipped weights.")
    try:
        if previous.exists():
            previous.replace(path)
            return "previous"
        path.unlink()
    except OSError as error:
        raise StoreError(f"Cannot change {path}: {error.strerror}. Check its permissions.") from None
    return "shipped"


def _write(path: Path, weights: Weights) -> None:
    """Write a file so that a run which reads it at the same moment gets all of the old or all of the new."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        partial.write_bytes(weights.to_bytes())
        partial.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Check its disk and permissions.") from None
