"""Tells TensorFlow which schemes are ours."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from typing import Any

import fsspec

from . import _shim, backends, checkpoint_state, config, converters, stores
from ._shim import lib
from .bridge import server

TENSORFLOW_SCHEMES = {"", "file", "gs", "ram"}
TENSORFLOW_IO_SCHEMES = {"az", "har", "hdfs", "http", "https", "oss", "s3", "viewfs"}
# These wrap another filesystem or a file, so a URL alone means nothing to them.
WRAPPERS = {
    *("asyncwrapper", "blockcache", "cached", "dask", "data", "dir", "filecache", "generic"),
    *("libarchive", "reference", "simplecache", "tar", "zip"),
}

_lock = threading.RLock()
_ours: set[str] = set()
_offered: set[str] = set()


def tensorflow() -> Any:
    try:
        import tensorflow
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise ImportError("pyfs-plugin needs TensorFlow 2.16 or newer. Run: pip install tensorflow") from error
    return tensorflow


def default_schemes() -> list[str]:
    known = {*fsspec.available_protocols(), *fsspec.registry, *backends.EXTRA_SCHEMES}
    return sorted(filter(stores.SCHEME.fullmatch, known - WRAPPERS - TENSORFLOW_SCHEMES))


def our_schemes() -> set[str]:
    with _lock:
        if lib.pyfs_offer_was_taken():
            _ours.update(_offered)
            _offered.clear()
        return set(_ours)


def taken_schemes() -> set[str]:
    return set(tensorflow().io.gfile.get_registered_schemes())


def owner(scheme: str) -> str:
    """Who holds a scheme that is taken."""
    if scheme in our_schemes():
        return "pyfs-plugin"
    if scheme in TENSORFLOW_SCHEMES:
        return "TensorFlow"
    if scheme in TENSORFLOW_IO_SCHEMES and "tensorflow_io" in sys.modules:
        return "tensorflow-io"
    return "another plugin"


def check_legal(scheme: str) -> None:
    if not isinstance(scheme, str) or not stores.SCHEME.fullmatch(scheme):
        raise ValueError(
            f"{scheme!r} cannot be a scheme: TensorFlow would silently treat its URLs as local paths. "
            "Use a letter followed by letters, digits or dots, with no '://'"
        )


def check_available(scheme: str) -> None:
    check_legal(scheme)
    if scheme in taken_schemes() - our_schemes():
        way_out = "Use gcs:// for Google Cloud Storage" if scheme == "gs" else "Do not load that owner"
        raise ValueError(
            f"the scheme {scheme!r} belongs to {owner(scheme)}, and TensorFlow cannot reassign it. {way_out}, or take "
            f"another name: pyfs_plugin.mount('my{scheme}', fsspec.filesystem({scheme!r}))"
        )


def offer(schemes: Sequence[str]) -> str:
    """Readies the shim to register `schemes` the next time that TensorFlow loads it, and returns its path."""
    config.current()  # a bad PYFS_* variable fails here, and not at the first read
    if not lib.pyfs_find_tensorflow():
        raise RuntimeError("pyfs-plugin cannot find TF_SetStatus in this process. It needs a Linux build of TensorFlow")
    with _lock:
        server.start()
        our_schemes()
        if not lib.pyfs_offer_schemes(",".join(schemes).encode()):
            raise MemoryError
        _offered.clear()
        _offered.update(schemes)
    return str(_shim.__file__)


def offer_free(schemes: Sequence[str]) -> str:
    taken = taken_schemes()
    converters.install(our_schemes)
    checkpoint_state.install(our_schemes)
    return offer([scheme for scheme in dict.fromkeys(schemes) if scheme not in taken])


def load(schemes: Sequence[str]) -> None:
    with _lock:
        if taken_schemes().issuperset(schemes):
            return
        path = offer_free(schemes)
        try:
            tensorflow().experimental.register_filesystem_plugin(path)
        except Exception as error:
            _offered.clear()
            raise RuntimeError(f"TensorFlow could not load pyfs-plugin from {path}: {error}") from error
        if missing := set(schemes) - taken_schemes():
            raise RuntimeError(f"TensorFlow loaded {path}, but did not register {', '.join(sorted(missing))}")
