"""Runs one workload in this fresh process: worker.py CONTENDER WORKLOAD FOLDER [busy]."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
import time
from pathlib import Path

import tensorflow as tf

from . import workloads


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def _use_obstore() -> None:
    import fsspec
    from obstore.fsspec import FsspecStore

    class Adapter(FsspecStore):
        protocol = "s3"

        async def _info(self, path: str, **options: object) -> object:  # obstore calls a bucket a file
            return await super()._info(path, **options) if "/" in path else {"name": path, "type": "directory"}

    fsspec.register_implementation("s3", Adapter, clobber=True)


def _load(contender: str) -> None:
    if contender == "tensorflow-io":
        import tensorflow_io  # noqa: F401
    elif contender != "local":
        import pyfs_plugin

        if contender == "obstore":
            _use_obstore()
            pyfs_plugin.configure("s3://", client_options={"allow_http": True})
        if contender == "s3fs-only":
            pyfs_plugin.configure("s3://", direct=False)
        pyfs_plugin.register("s3")


def _spin(stop: threading.Event) -> None:
    while not stop.is_set():
        sum(range(1000))


def _say(**message: object) -> None:
    print(json.dumps(message), flush=True)
    sys.stdin.readline()


def main(contender: str, workload: str, folder: str, busy: str = "") -> None:
    # Both plugins set their client up on first use. That is timed apart, as is TensorFlow's own start.
    list(tf.data.Dataset.range(2).map(lambda number: number + 1))
    started = time.perf_counter()
    _load(contender)
    tf.io.gfile.exists(f"{folder}/absent")
    start_up = time.perf_counter() - started
    work, check = getattr(workloads, workload)(folder)
    _say(start_up=start_up)

    stop = threading.Event()
    if busy:
        threading.Thread(target=_spin, args=(stop,)).start()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    memory, cpu, started = _memory("VmRSS"), time.process_time(), time.perf_counter()
    result = work()
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    stop.set()
    plugin = sys.modules.get("pyfs_plugin")
    _say(seconds=seconds, cpu=cpu, memory=_memory("VmHWM") - memory, budget=plugin.stats().memory_peak if plugin else 0)

    is_right = bool(check(result))
    _say(is_right=is_right)
    os._exit(0)  # tensorflow-io aborts at exit


if __name__ == "__main__":
    main(*sys.argv[1:])
