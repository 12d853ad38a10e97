"""Builds fsspec objects that live as long as the process, on our own event loop."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator
from typing import Any

import fsspec.config

from .. import event_loop
from ..errors import Code, StoreError, describe
from ..payload import Payload
from ..process import keep_forever
from ..redaction import remember_secrets
from ..retry import Attempt


def with_fsspec_config(kind: type, options: dict[str, Any]) -> dict[str, Any]:
    """Applied here and not left to fsspec, because our defaults must rank below it."""
    merged: dict[str, Any] = fsspec.config.apply_config(kind, options)
    remember_secrets(merged)
    return merged


def bad_options(error: BaseException) -> StoreError:
    return StoreError(
        Code.FAILED_PRECONDITION, f"cannot set up the store's client: {describe(error)}. Check the store's options"
    )


def build_async(kind: type, options: dict[str, Any]) -> Any:
    ours = {"loop": event_loop.loop(), "asynchronous": False, "skip_instance_cache": True, "use_listings_cache": False}
    try:
        return kind(**{**options, **ours})
    except (TypeError, ValueError, KeyError, FileNotFoundError) as error:
        raise bad_options(error) from None


def keep_open(filesystem: Any) -> None:
    """Stops fsspec closing the client at exit, before our open files are stored. In a forked child it would hang."""
    keep_forever(filesystem)
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        if (found := finalizer.peek()) and found[0] is filesystem:
            finalizer.detach()


async def stream(payload: Payload, attempt: Attempt, opening: bytes = b"", closing: bytes = b"") -> AsyncIterator[Any]:
    """A request body for aiohttp, which takes each piece only once the last has gone out."""
    yield opening
    for chunk in payload.chunks(largest=256 << 10):
        attempt.pulse()
        attempt.bytes_written += len(chunk)
        yield chunk
    yield closing
