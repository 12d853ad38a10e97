"""Stops an outage from reading as "no checkpoint", which would restart a training from nothing.

TensorFlow's get_checkpoint_state turns every error into None. latest_checkpoint and CheckpointManager rest on it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any


@functools.cache
def install(our_schemes: Callable[[], set[str]]) -> None:
    import tensorflow as tf
    from tensorflow.python.checkpoint import checkpoint_management

    get_state = checkpoint_management.get_checkpoint_state

    @functools.wraps(get_state)
    def get_state_or_raise(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
        state = get_state(checkpoint_dir, latest_filename)
        if state is not None:
            return state
        scheme, separator, _ = (folder := os.fsdecode(checkpoint_dir)).partition("://")
        path = os.path.join(folder, latest_filename or "checkpoint")
        if not separator or scheme not in our_schemes():
            return None
        try:
            tf.io.gfile.stat(path)
        except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError) as error:
            if isinstance(error, tf.errors.NotFoundError) or "is a file, not a folder" in error.message:
                return None
            raise
        with tf.io.gfile.GFile(path, "rb") as file:
            file.read()
        state = get_state(checkpoint_dir, latest_filename)
        if state is None:
            message = "pyfs-plugin: the checkpoint state file exists but cannot be read. See TensorFlow's warning above"
            raise tf.errors.DataLossError(None, None, message)
        return state

    for module in (checkpoint_management, tf.train, tf.compat.v1.train):
        module.get_checkpoint_state = get_state_or_raise
