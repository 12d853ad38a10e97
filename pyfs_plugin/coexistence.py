"""Says who owns which scheme when tensorflow-io is loaded too. TensorFlow gives a scheme to whoever comes first."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from types import ModuleType

from . import registration
from .import_hooks import around_import

logger = logging.getLogger("pyfs_plugin")


def explain(*, took_defaults: bool) -> None:
    _watch_for_tensorflow_io()
    if took_defaults:
        others = registration.taken_schemes() - registration.our_schemes()
        _warn_of_owners(tuple(sorted(others.intersection(registration.default_schemes()))))


@functools.cache
def _warn_of_owners(schemes: tuple[str, ...]) -> None:
    for owner in sorted(set(map(registration.owner, schemes))):
        logger.warning(
            "pyfs-plugin: %s was loaded first and keeps %s. To have pyfs-plugin serve them, call register() before "
            "that import, or remove it.",
            owner,
            _list([scheme for scheme in schemes if registration.owner(scheme) == owner]),
        )


@functools.cache
def _watch_for_tensorflow_io() -> None:
    around_import("tensorflow_io", _import_beside_us)


def _import_beside_us(_module: ModuleType, execute: Callable[[], None]) -> None:
    """tensorflow-io's import fails if one of its schemes is taken, though its datasets and codecs would work."""
    tf = registration.tensorflow()
    load = tf.experimental.register_filesystem_plugin
    shared = sorted(registration.our_schemes() & registration.TENSORFLOW_IO_SCHEMES)

    def load_the_rest(path: str) -> None:
        try:
            load(path)
        except tf.errors.AlreadyExistsError:
            if not shared:
                raise
            logger.warning(
                "pyfs-plugin: pyfs-plugin was loaded first and keeps %s. tensorflow-io serves its other schemes.",
                _list(shared),
            )

    tf.experimental.register_filesystem_plugin = load_the_rest
    try:
        execute()
    finally:
        tf.experimental.register_filesystem_plugin = load


def _list(schemes: list[str]) -> str:
    return ", ".join(f"{scheme}://" for scheme in schemes)
