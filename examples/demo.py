"""Trains from TFRecords on a local S3 server, checkpoints there, and resumes in a new process. Run `make demo`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

from tests.support import servers

ROOT = "s3://bucket/demo"
TRUE_WEIGHTS = [2.0, -3.0, 0.5]


def train() -> None:
    import numpy as np
    import tensorflow as tf

    import pyfs_plugin

    pyfs_plugin.register()

    if not tf.io.gfile.exists(f"{ROOT}/data"):
        for shard in range(4):
            with tf.io.TFRecordWriter(f"{ROOT}/data/{shard}.tfrecord") as writer:
                for inputs in np.random.default_rng(shard).normal(size=(500, 3)):
                    writer.write(np.append(inputs, inputs @ TRUE_WEIGHTS).astype("<f4").tobytes())
    records = tf.data.TFRecordDataset(tf.data.Dataset.list_files(f"{ROOT}/data/*.tfrecord"), num_parallel_reads=4)
    batches = records.batch(100).map(lambda batch: tf.io.decode_raw(batch, tf.float32))

    epoch, weights = tf.Variable(0), tf.Variable(tf.zeros(3))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(epoch=epoch, weights=weights), f"{ROOT}/checkpoints", 2)
    if restored := manager.restore_or_initialize():
        np.testing.assert_array_equal(weights, np.frombuffer(tf.io.read_file(f"{ROOT}/weights").numpy(), np.float32))
        print(f"Resumed from {restored}, with exactly the weights that the first process had.")

    for _ in range(3):
        for batch in batches:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(batch[:, :3], weights) - batch[:, 3]) ** 2)
            weights.assign_sub(0.03 * tape.gradient(loss, weights))
        print(f"epoch {int(epoch.assign_add(1))}: loss {loss:.6f}, saved {manager.save()}")
    tf.io.write_file(f"{ROOT}/weights", weights.numpy().tobytes())

    if restored:
        np.testing.assert_allclose(weights, TRUE_WEIGHTS, atol=0.01)
        print(f"Learned {weights.numpy().round(2)}; the data was made with {TRUE_WEIGHTS}.")
    print(f"\n{pyfs_plugin.stats()}")


def main() -> None:
    servers.isolate()
    with tempfile.TemporaryDirectory() as folder, servers.s3(folder) as endpoint:
        print(f"Started {'MinIO' if servers.find('minio') else 'moto'} at {endpoint}")
        environment = os.environ | servers.s3_variables(endpoint) | {"CUDA_VISIBLE_DEVICES": "-1"}
        for title in ("First process", "Second process"):
            print(f"\n== {title}", flush=True)
            command = [sys.executable, "-m", "examples.demo", "train"]
            done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
            if done.returncode:
                sys.exit(done.stderr)


if __name__ == "__main__":
    train() if sys.argv[1:] == ["train"] else main()
