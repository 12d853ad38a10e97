"""The jobs. Each takes a folder, prepares outside the clock, and returns the timed work and the check of its result."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

Job = tuple[Callable[[], Any], Callable[[Any], bool]]

VARIABLES = [(150, 1024), (48, 768 * 768), (12, 768 * 3072), (1, 30522 * 768)]  # count and floats: 321 MB
SHARDS, RECORDS_PER_SHARD, RECORD_SIZE = 4, 320, 100_000


def _values() -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.random(size, np.float32) for count, size in VARIABLES for _ in range(count)]


def _records(shard: int) -> list[bytes]:
    generator = np.random.default_rng(shard)
    return [generator.bytes(RECORD_SIZE) for _ in range(RECORDS_PER_SHARD)]


def _shards(folder: str, count: int = SHARDS) -> list[str]:
    return [f"{folder}/records/{shard}.tfrecord" for shard in range(count)]


def _small_files(folder: str) -> list[str]:
    return [f"{folder}/tree/{number % 10}/{number}.txt" for number in range(200)]


def _small_text(name: str) -> bytes:
    return name.rpartition("/")[2].encode().ljust(4096)


def _write_records(name: str, records: list[bytes]) -> None:
    with tf.io.TFRecordWriter(name) as writer:
        for record in records:
            writer.write(record)


def _read_records(names: list[str], **options: Any) -> list[bytes]:
    return list(tf.data.TFRecordDataset(names, **options).as_numpy_iterator())


def _restored(prefix: str) -> Job:
    variables = [tf.Variable(np.zeros(size, np.float32)) for count, size in VARIABLES for _ in range(count)]
    checkpoint = tf.train.Checkpoint(variables=variables)
    return (
        lambda: checkpoint.read(prefix).assert_consumed(),
        lambda _: all(map(np.array_equal, variables, _values())),
    )


def seed(folder: str) -> Job:
    def work() -> None:
        tf.train.Checkpoint(variables=list(map(tf.Variable, _values()))).write(f"{folder}/model/ckpt")
        tf.io.gfile.makedirs(f"{folder}/records")
        for shard, name in enumerate(_shards(folder, 10 * SHARDS)):
            _write_records(name, _records(shard))
        for name in _small_files(folder):
            tf.io.write_file(name, _small_text(name))

    return work, lambda _: True


def restore(folder: str) -> Job:
    return _restored(f"{folder}/model/ckpt")


def save(folder: str) -> Job:
    checkpoint = tf.train.Checkpoint(variables=list(map(tf.Variable, _values())))

    def check(prefix: str) -> bool:
        work, is_right = _restored(prefix)
        return is_right(work())

    return lambda: checkpoint.write(f"{folder}/out/ckpt"), check


def _read(folder: str, shards: int = SHARDS, **options: Any) -> Job:
    def work() -> list[int]:
        dataset = tf.data.TFRecordDataset(_shards(folder, shards), **options)
        return [zlib.crc32(record[:64] + record[-64:]) for record in dataset.as_numpy_iterator()]

    def check(marks: list[int]) -> bool:  # TensorFlow itself checks every record's CRC
        expected = [zlib.crc32(r[:64] + r[-64:]) for shard in range(shards) for r in _records(shard)]
        return sorted(marks) == sorted(expected)

    return work, check


def read(folder: str) -> Job:
    return _read(folder)


def read_parallel(folder: str) -> Job:
    return _read(folder, num_parallel_reads=4)


def read_tenfold(folder: str) -> Job:
    return _read(folder, 10 * SHARDS)


def read_in_graph(folder: str) -> Job:
    """The consumer is a graph, as in a training step, so that only the plugin needs the GIL."""
    dataset = tf.data.TFRecordDataset(_shards(folder))
    total = tf.function(lambda: dataset.reduce(0, lambda size, record: size + tf.strings.length(record)))
    return total.get_concrete_function(), lambda size: size == SHARDS * RECORDS_PER_SHARD * RECORD_SIZE


def write(folder: str) -> Job:
    names, records = _shards(f"{folder}/out"), [_records(shard) for shard in range(SHARDS)]
    tf.io.gfile.makedirs(f"{folder}/out/records")
    return (
        lambda: list(map(_write_records, names, records)),
        lambda _: [_read_records([name]) for name in names] == records,
    )


def write_small(folder: str) -> Job:
    name, records = f"{folder}/out/small.tfrecord", [b"%100d" % number for number in range(100_000)]
    tf.io.gfile.makedirs(f"{folder}/out")

    def check(_: None) -> bool:
        return next(iter(tf.data.TFRecordDataset(name).batch(200_000))).numpy().tolist() == records

    return lambda: _write_records(name, records), check


def glob(folder: str) -> Job:
    return lambda: tf.io.gfile.glob(
        f"{folder}/tree/*/*.txt"
    ), lambda found: sorted(found) == sorted(_small_files(folder))


def small_files(folder: str) -> Job:
    names = _small_files(folder)
    dataset = tf.data.Dataset.from_tensor_slices(names).map(tf.io.read_file, num_parallel_calls=tf.data.AUTOTUNE)
    return lambda: list(dataset.as_numpy_iterator()), lambda texts: texts == list(map(_small_text, names))


def one_record(folder: str) -> Job:
    dataset = tf.data.TFRecordDataset(_shards(folder)[0]).take(1)
    return lambda: list(dataset.as_numpy_iterator()), lambda found: found == _records(0)[:1]


def one_variable(folder: str) -> Job:
    name = "variables/170/.ATTRIBUTES/VARIABLE_VALUE"
    return lambda: tf.train.load_variable(f"{folder}/model/ckpt", name), lambda v: np.array_equal(v, _values()[170])


def flushes(folder: str) -> Job:
    name, piece = f"{folder}/out/growing", np.random.default_rng(0).bytes(256 << 10)

    def work() -> None:
        with tf.io.gfile.GFile(name, "wb") as file:
            for _ in range(200):
                file.write(piece)
                file.flush()

    return work, lambda _: tf.io.read_file(name).numpy() == piece * 200
