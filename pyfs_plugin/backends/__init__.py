"""Chooses the backend for a scheme or a mounted filesystem. Each is imported on first use."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from ..errors import Code, StoreError, precondition
from .base import Address, Backend

# Schemes that fsspec does not list, and the one whose class serves each.
EXTRA_SCHEMES = {"viewfs": "hdfs", "abfss": "abfs"}

# By exact class: a subclass may override calls that these backends go around.
_BACKENDS = {
    "S3FileSystem": "s3.S3",
    "GCSFileSystem": "gcs.GCS",
    "ExtendedGcsFileSystem": "gcs.GCS",
    "AzureBlobFileSystem": "azure.Azure",
    "HTTPFileSystem": "http.HTTP",
    "LocalFileSystem": "tree_stores.Local",
    "SFTPFileSystem": "tree_stores.SFTP",
    "ArrowFSWrapper": "tree_stores.Arrow",
    "HadoopFileSystem": "tree_stores.Arrow",
    "WebHDFS": "tree_stores.WebHDFS",
    "ZipFileSystem": "read_only.Archive",
    "TarFileSystem": "read_only.Archive",
    "LibArchiveFileSystem": "read_only.Archive",
    "HfFileSystem": "read_only.HuggingFace",
}
_MAKERS = ("adlfs", "fsspec", "gcsfs", "huggingface_hub", "s3fs")

# Our extra, the schemes that it serves, and a module that it brings.
EXTRAS = {
    "s3": (("s3", "s3a"), "s3fs"),
    "gcs": (("gcs",), "gcsfs"),
    "azure": (("az", "abfs", "abfss"), "adlfs"),
    "http": (("http", "https"), "aiohttp"),
    "sftp": (("sftp", "ssh"), "paramiko"),
    "hdfs": (("hdfs", "viewfs", "webhdfs"), "pyarrow"),
    "hf": (("hf",), "huggingface_hub"),
}


def filesystem_class(scheme: str) -> Any:
    """Raises ImportError that names what to install, or ValueError for a scheme that fsspec does not know."""
    extra, module = next(
        ((extra, module) for extra, (schemes, module) in EXTRAS.items() if scheme in schemes), ("", "")
    )
    protocol = scheme if scheme in fsspec.registry else EXTRA_SCHEMES.get(scheme, scheme)
    try:
        kind = fsspec.get_filesystem_class(protocol)
        if kind.__name__ == "HadoopFileSystem":
            importlib.import_module(module)  # fsspec imports it only on first use
    except ImportError as error:
        hint = known_implementations.get(scheme, {}).get("err", "Install its fsspec backend")
        advice = f'Run: pip install "pyfs-plugin[{extra}]"' if extra else hint
        raise ImportError(
            f"{scheme}:// needs a package that is missing ({error.__cause__ or error}). {advice}"
        ) from error
    except ValueError:
        raise ValueError(f"fsspec knows no scheme {scheme!r}. Install its backend, or use pyfs_plugin.mount") from None
    return kind


@functools.cache
def _backend_for(kind: Any) -> Any:
    is_stock = kind.__module__.partition(".")[0] in _MAKERS
    module, _, name = ((_BACKENDS.get(kind.__name__) if is_stock else None) or "generic.Generic").partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def backend_class(scheme: str) -> type[Backend]:
    try:
        found: type[Backend] = _backend_for(filesystem_class(scheme))
    except ImportError as error:
        raise precondition(str(error)) from None
    except ValueError as error:
        raise StoreError(Code.UNIMPLEMENTED, str(error)) from None
    return found


class Mount:
    """An fsspec object that a user made, as a backend."""

    def __init__(self, scheme: str, filesystem: Any) -> None:
        from fsspec.implementations.dirfs import DirFileSystem

        from .generic import Generic
        from .object_store import ObjectStore

        # Unwrapped, so that a folder of a store keeps that store's abilities.
        folder = ""
        if type(filesystem) is DirFileSystem and _backend_for(filesystem.fs.__class__).has_folders:
            folder, filesystem = filesystem.path, filesystem.fs
        self._scheme = scheme
        self._folder = ""
        kind = _backend_for(filesystem.__class__)
        self.backend: Backend
        if issubclass(kind, ObjectStore):
            self._folder = folder.strip("/")
            self.backend = kind(lambda: dict(filesystem.storage_options))
        else:
            kind = kind if issubclass(kind, Generic) else Generic
            prefix = f"{folder.rstrip('/')}/" if folder else kind.root_of(filesystem)
            connect = functools.partial(_connect, filesystem, os.getpid(), [], kind.can_reconnect)
            self.backend = kind(f"{scheme}://", filesystem, connect, prefix)

    def parse(self, rest: str) -> Address:
        from .object_store import ObjectStore

        if self.backend.is_flat and not self._folder:
            return ObjectStore.parse(self._scheme, rest)
        return Address("", self._folder, rest)


def _connect(filesystem: Any, pid: int, used: list[bool], can_reconnect: bool) -> Any:
    """The user's own object, unless its connections have failed or are the parent process's."""
    from fsspec.implementations.memory import MemoryFileSystem

    if isinstance(filesystem, MemoryFileSystem) or (os.getpid() == pid and not (used and can_reconnect)):
        used.append(True)
        return filesystem
    return type(filesystem)(*filesystem.storage_args, **{**filesystem.storage_options, "skip_instance_cache": True})
