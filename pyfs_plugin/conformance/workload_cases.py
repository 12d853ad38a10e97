"""What people do with a filesystem: checkpoints, models, records and summaries."""

from __future__ import annotations

import functools

from .case import Case, Cases, expect_equal
from .sandbox import Sandbox

CASES = Cases()
case = CASES.case


@case("workloads")
def checkpoints_with_pruning(box: Sandbox) -> None:
    """The latest checkpoint restores, old ones are pruned, and no temporary file stays."""
    tf = box.tf
    weights = tf.Variable(tf.zeros(1000))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights), box.root, max_to_keep=1)
    for step in (1.0, 2.0):
        weights.assign(tf.fill([1000], step))
        manager.save()
    restored = tf.Variable(tf.zeros(1000))
    tf.train.Checkpoint(weights=restored).restore(tf.train.latest_checkpoint(box.root)).expect_partial()
    expect_equal(restored.numpy().tolist(), [2.0] * 1000)
    expect_equal(box.children(""), ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"])


@case("workloads")
def saved_model(box: Sandbox) -> None:
    """A SavedModel loads and computes as it did."""
    tf = box.tf
    model = tf.Module()
    model.scale = tf.Variable(3.0)
    model.apply = tf.function(lambda x: x * model.scale, input_signature=[tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(model, box.url("model"))
    loaded = tf.saved_model.load(box.url("model"))
    expect_equal(float(loaded.apply(2.0)), 6.0)


def _records(compression: str, box: Sandbox) -> None:
    records = [b"%d" % number * (number % 50) for number in range(3000)]
    for shard in range(3):
        with box.tf.io.TFRecordWriter(box.url(f"shard-{shard}"), compression) as writer:
            for record in records[shard::3]:
                writer.write(record)
    dataset = box.tf.data.TFRecordDataset(list(map(box.url, box.glob("shard-*"))), compression, num_parallel_reads=3)
    expect_equal([record for batch in dataset.batch(1000) for record in batch.numpy()], records)


CASES += [
    Case("workloads", name, "Parallel readers get every record once.", functools.partial(_records, compression))
    for name, compression in (("TFRecords", ""), ("gzip TFRecords", "GZIP"))
]


@case("workloads")
def dataset_cache(box: Sandbox) -> None:
    """A dataset cached in files gives the same elements on its second pass."""
    dataset = box.tf.data.Dataset.range(5).cache(box.url("cache"))
    expect_equal([list(dataset.as_numpy_iterator()) for _ in range(2)], [list(range(5))] * 2)


@case("workloads")
def dataset_save_and_load(box: Sandbox) -> None:
    """A saved dataset loads."""
    box.tf.data.Dataset.range(5).save(box.url("saved"))
    expect_equal(list(box.tf.data.Dataset.load(box.url("saved")).as_numpy_iterator()), list(range(5)))


@case("workloads")
def summaries(box: Sandbox) -> None:
    """Flushed summaries can be read while their writer is open."""
    tf = box.tf
    writer = tf.summary.create_file_writer(box.root)
    try:
        for step in range(3):
            with writer.as_default():
                tf.summary.write("loss", 1.0, step=step)
            writer.flush()
            records = tf.data.TFRecordDataset(list(map(box.url, box.glob("events.*")))).as_numpy_iterator()
            events = map(tf.compat.v1.Event.FromString, records)
            expect_equal([event.step for event in events if event.summary.value], list(range(step + 1)))
    finally:
        writer.close()
