"""Measures the plugin beside tensorflow-io and a RAM disk. docs/performance.md gives the method."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.support import servers

from . import report

Measurement = dict[str, float]

DELAY, RATE = 0.020, 50e6
FOLDER = "s3://bucket/bench"


class Bench:
    def __init__(self, scratch: Path, endpoint: str, relay: servers.Relay, peer: str, repeats: int) -> None:
        self.scratch, self.endpoint, self.relay, self.peer, self.repeats = scratch, endpoint, relay, peer, repeats

    def once(
        self, contender: str, workload: str, relayed: bool = True, busy: bool = False, **variables: str
    ) -> Measurement:
        endpoint = self.relay.url if relayed else self.endpoint
        variables |= servers.s3_variables(endpoint) | {"S3_ENDPOINT": endpoint, "AWS_REGION": "us-east-1"}
        folder = str(self.scratch / "local") if contender == "local" else FOLDER
        python = self.peer if contender == "tensorflow-io" else sys.executable
        command = [python, "-m", "benchmarks.worker", contender, workload, folder, *(["busy"] if busy else [])]
        log = self.scratch / "worker.log"
        found: dict[str, Any] = {}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            log.open("w") as errors,
            subprocess.Popen(command, env=os.environ | variables, stderr=errors, **pipes) as worker,
        ):
            assert worker.stdin and worker.stdout
            for line in worker.stdout:
                found |= json.loads(line)
                if "seconds" not in found:
                    self.relay.set()
                elif "requests" not in found:
                    traffic = self.relay.log()
                    found |= {"requests": len(traffic), **{way: sum(e[way] for e in traffic) for way in ("up", "down")}}
                print(file=worker.stdin, flush=True)
        if not found.pop("is_right", False):
            raise RuntimeError(f"{contender} failed {workload}, or got a wrong result:\n{log.read_text()[-3000:]}")
        self._delete_output()
        print(
            f"  {workload:14} {contender:14} {'relay' if relayed else 'plain':6} {found['seconds']:.2f} s",
            file=sys.stderr,
        )
        return found

    def _delete_output(self) -> None:
        shutil.rmtree(self.scratch / "local/out", ignore_errors=True)
        client = servers.s3_client(self.endpoint)
        for item in client.list_objects_v2(Bucket="bucket", Prefix="bench/out/").get("Contents", ()):
            client.delete_object(Bucket="bucket", Key=item["Key"])
        # MinIO keeps replaced objects for minutes, and one run of the flushes leaves 5 GB of them in RAM.
        for discarded in self.scratch.glob("data-*/.minio.sys/tmp/.trash/*"):
            shutil.rmtree(discarded, ignore_errors=True)

    def medians(self, runs: dict[str, dict[str, Any]]) -> dict[str, Measurement]:
        """Interleaved, so that a slow spell of the machine hits all alike."""
        rounds = [{name: self.once(**arguments) for name, arguments in runs.items()} for _ in range(self.repeats)]
        return {
            name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]} for name in runs
        }

    def compare(self, workload: str) -> dict[str, Measurement]:
        runs = {"local": {"contender": "local", "workload": workload}}
        for suffix, relayed in (("", True), (", no relay", False)):
            for contender in ("pyfs-plugin", "tensorflow-io"):
                runs[contender + suffix] = {"contender": contender, "workload": workload, "relayed": relayed}
        return self.medians(runs)

    def properties(self) -> dict[str, Measurement]:
        def ours(workload: str, **more: Any) -> dict[str, Any]:
            return {"contender": "pyfs-plugin", "workload": workload, **more}

        cached = ours("read", PYFS_CACHE_DIR=str(self.scratch / "cache"))
        self.once(**cached)
        return self.medians(
            {
                **{name: ours(name) for name in ("one_record", "one_variable", "flushes", "read_in_graph")},
                "busy": ours("read_in_graph", busy=True),
                "onefold": ours("read", PYFS_MEMORY_LIMIT="96MiB"),
                "tenfold": ours("read_tenfold", PYFS_MEMORY_LIMIT="96MiB"),
                "disk_cache": cached,
                "local": {"contender": "local", "workload": "read"},
            }
        )

    def clients(self) -> dict[str, Measurement]:
        return self.medians(
            {
                f"{contender} {workload}": {"contender": contender, "workload": workload}
                for contender in report.OTHER_CLIENTS
                for workload in report.CLIENT_WORKLOADS
            }
        )


def main() -> int:
    sections = [*report.WORKLOADS, "properties", "clients"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has TensorFlow 2.16.2 and tensorflow-io 0.37.1")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("build/bench"), help="the folder for the report and chart")
    arguments = parser.parse_args()

    servers.isolate()
    results = {}
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        endpoint = stack.enter_context(servers.minio(scratch))
        relay = stack.enter_context(servers.relay(scratch, endpoint, DELAY, RATE))
        bench = Bench(scratch, endpoint, relay, arguments.peer, arguments.repeats)
        for contender in ("local", "pyfs-plugin"):
            bench.once(contender, "seed", relayed=False)
        for section in arguments.only:
            results[section] = bench.compare(section) if section in report.WORKLOADS else getattr(bench, section)()
            text = report.write(results, arguments.output)  # after each, so that a stopped run keeps its figures
    print(text)
    return int(report.MISSED in text)


if __name__ == "__main__":
    sys.exit(main())
