"""Gives TensorFlow's model converters a local copy of a remote SavedModel.

They hold the GIL while TensorFlow's threads read the model, so no Python could serve those reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .import_hooks import when_imported

# Module, function, and the argument that names the model. It is the first, if passed by position.
_CONVERTERS = [
    ("tensorflow.lite.python.lite", "_convert_saved_model", "saved_model_dir"),
    ("tensorflow.python.pywrap_mlir", "experimental_convert_saved_model_to_mlir", "saved_model_path"),
    ("tensorflow.python.pywrap_mlir", "experimental_convert_saved_model_v1_to_mlir", "saved_model_path"),
    ("tensorflow.python.pywrap_mlir", "experimental_convert_saved_model_v1_to_mlir_lite", "saved_model_path"),
]


@functools.cache
def install(our_schemes: Callable[[], set[str]]) -> None:
    for module, function, argument in _CONVERTERS:
        when_imported(module, functools.partial(_wrap, our_schemes, function, argument))


def _wrap(our_schemes: Callable[[], set[str]], name: str, argument: str, module: ModuleType) -> None:
    convert = getattr(module, name, None)
    if convert is None:
        return  # this TensorFlow differs; the gil_timeout setting still ends the wait

    @functools.wraps(convert)
    def convert_local_copy(*args: Any, **kwargs: Any) -> Any:
        from .local_copy import local_copy

        scheme, separator, _ = (url := str(args[0] if args else kwargs.get(argument))).partition("://")
        if not separator or scheme not in our_schemes():
            return convert(*args, **kwargs)
        with local_copy(url, "r") as path:
            return convert(path, *args[1:], **kwargs) if args else convert(**{**kwargs, argument: path})

    setattr(module, name, convert_local_copy)
