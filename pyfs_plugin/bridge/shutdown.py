"""Stores open files at exit, and closes the gate."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import logging
import sys
import threading
import time
from collections.abc import Callable

from .. import config, retry
from .._shim import lib
from ..errors import describe
from ..redaction import redact, redact_url
from ..workers import THREAD_PREFIX, side_pool, wait
from . import handles

logger = logging.getLogger("pyfs_plugin")

_READS_GRACE_SECONDS = 0.5
_ABORT_SECONDS = 1.0


class _RunsLast:
    """atexit drops its arguments after every handler has run. So users' handlers can still write files."""

    def __del__(self) -> None:
        stop()


def install() -> None:
    atexit.register(lambda _: None, _RunsLast())


def stop() -> None:
    if handles.exiting:
        return
    handles.exiting = True
    patience = config.current().exit_timeout

    def wait_until(is_done: Callable[[], bool]) -> None:
        """A slow store gets all the time it needs, for as long as writes move."""
        began = time.monotonic()
        while not is_done() and time.monotonic() - max(began, retry.last_write) < patience:
            time.sleep(0.005)

    daemons = _users_daemon_threads()
    if handles.writers:
        flushes = [side_pool().submit(functools.partial(_call_tensorflow, step)) for step in _last_steps(not daemons)]
        wait_until(lambda: all(flush.done() for flush in flushes))
    for thread in daemons:
        lib.pyfs_park_at_exit(thread)
    lib.pyfs_close_gate()

    given_up = threading.Event()
    closes = {
        handle: side_pool().submit(functools.partial(_close, handle), given_up.is_set)
        for handle in list(handles.writers.values())
    }
    wait_until(lambda: all(close.done() for close in closes.values()))
    _wait_briefly(lambda: not lib.pyfs_calls_in_flight(), _READS_GRACE_SECONDS)
    for handle, close in closes.items():
        if not close.done() or close.exception():
            error = close.exception() if close.done() else None
            reason = redact(describe(error)) if error else f"the store took nothing for {patience:g} s"
            logger.warning(
                "pyfs-plugin: %s was still open at exit and is not stored: %s", redact_url(handle.url), reason
            )
    given_up.set()
    lib.pyfs_abandon_calls()
    _wait_briefly(lambda: all(close.done() for close in closes.values()), _ABORT_SECONDS)
    if daemons:
        time.sleep(0.05)  # lets those on their way back from TensorFlow reach Python


def _wait_briefly(is_done: Callable[[], bool], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not is_done() and time.monotonic() < end:
        time.sleep(0.005)


def _close(handle: handles.OpenWriter) -> None:
    if handle.backlog:
        wait(handle.backlog)
    handle.close_with_rest()


def _users_daemon_threads() -> list[int]:
    return [
        thread.ident
        for thread in threading.enumerate()
        if thread.daemon
        and thread.ident
        and type(thread).__name__ != "_DummyThread"  # one of TensorFlow's, which a destructor will join
        and not type(thread).__module__.startswith(("paramiko", "tqdm"))
        and not thread.name.startswith((THREAD_PREFIX, "fsspecIO"))
    ]


def _last_steps(may_close: bool) -> list[Callable[[], object]]:
    """Queued summaries and the end of a gzip stream would otherwise reach us when it is too late."""
    records = getattr(sys.modules.get("tensorflow.python.lib.io.tf_record"), "TFRecordWriter", None)
    summaries = getattr(sys.modules.get("tensorflow.python.ops.summary_ops_v2"), "ResourceSummaryWriter", None)
    found = [candidate for candidate in gc.get_objects() if type(candidate) is records or type(candidate) is summaries]
    flushes = [writer.flush for writer in found if type(writer) is summaries]
    # Closing a record writer that a daemon thread is using would crash.
    return flushes + [writer.close for writer in found if type(writer) is records and may_close]


def _call_tensorflow(step: Callable[[], object]) -> None:
    lib.pyfs_park_at_exit(threading.get_ident())  # this is a daemon thread too
    with contextlib.suppress(Exception):  # a failed file is reported when we close it
        step()
