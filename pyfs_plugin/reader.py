"""One file open for reading: a view of one version of an object, through the block cache."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Callable
from typing import Protocol

from . import config
from .backends.base import Info
from .block_cache import Block, BlockKey, FileKey, allocate, block_cache
from .checksums import crc32
from .config import KIB, MIB
from .disk_cache import disk_cache
from .errors import Cancelled, Changed, NotFound
from .locations import Location
from .metrics import metrics
from .progress import Progress
from .read_ahead import ReadAhead, Stream
from .workers import check_cancelled, parallel_map

_HEAD_SIZE = 512 * KIB  # the open's own request: small, since nothing can overlap it
_LARGE_READ = 16 * MIB
_DISK_WINDOW = 3
_FRESH_SECONDS = 1.0
_MOST_CHANGES = 8  # in one read, before we stop chasing a file that keeps growing

# Takes a position in the read and the bytes that belong there.
Deliver = Callable[[int, memoryview], object]


class Borrower(Protocol):
    """Serves small reads from one block without calling us."""

    def __call__(self, data: memoryview, start: int) -> None: ...


class Reader:
    """Safe to use from many threads.

    It moves to a newer version only when all that it has handed out is the same there. Then no caller can have
    seen a mixture, and a file that grows can be followed.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._backend = location.backend
        self._file = FileKey(self._backend.identity, location.path)
        self._block_size = config.current().block_size
        self._head_size = min(_HEAD_SIZE, self._block_size // 2)
        self._private = uuid.uuid4().hex
        self._checksums: dict[int, tuple[int, int]] = {}  # size and CRC of each block handed out
        self._earlier: Info | None = None  # a version that this one is known to extend
        self._rejected = ""
        self._is_on_disk = False  # the latest block came from the disk cache
        self.borrower: Borrower | None = None
        self.reset()
        self.info = self._open()
        self._checked_at = time.monotonic()

    def reset(self) -> None:
        """Starts afresh with locks and blocks, which a forked child must."""
        settings = config.current()
        self._cache = block_cache()
        self._lock = threading.Lock()
        self._follow_lock = threading.Lock()
        self._read_ahead = ReadAhead(min(settings.read_ahead, settings.memory_limit // 4) // self._block_size)
        self._planned: dict[BlockKey, Block] = {}
        self._lent: Block | None = None

    def read(self, offset: int, length: int, deliver: Deliver) -> int:
        """Delivers the bytes in order, and returns their count, which is short only at the end of the file."""
        done = changes = 0
        with Progress(self._location.url, length) as progress:
            while done < length:
                info = self.info
                if offset + done >= info.size:
                    if self._trusts_end(done) or not self._follow(info, needs_growth=True):
                        break
                    continue
                end = min(offset + length, info.size)
                try:
                    stream = self._stream(info, offset + done, end)
                    while offset + done < end:
                        size = self._read_block(info, stream, offset + done, end, done, deliver, length)
                        done += size
                        progress.advance(size)
                except Changed:
                    changes += 1
                    if changes > _MOST_CHANGES or not self._follow(info, needs_growth=False):
                        raise
        return done

    def read_whole(self, deliver: Callable[[memoryview], object]) -> None:
        """Delivers all of one version. That may be a later and longer one than the open saw."""
        done = 0
        while done < self.info.size:
            done += self.read(done, self.info.size - done, lambda _, data: deliver(data))

    def block_end(self, offset: int) -> int:
        return (offset // self._block_size + 1) * self._block_size if offset >= self._head_size else self._head_size

    def close(self) -> None:
        with self._lock:
            self._end_loan()
            self.borrower = None  # a read that its caller gave up on may still be running
        self._drop_blocks(self.info)

    def _open(self) -> Info:
        """Asks the store once: for the first block, or only for the version if we may have the blocks."""
        disk = disk_cache()
        if self._cache.holds(self._file) or (disk and disk.holds(self._file)) or not self._backend.opens_by_reading:
            return self._backend.stat_file(self._location.path)
        head = allocate(self._head_size)
        info = self._backend.read(self._location.path, 0, head)
        key = self._key(info, 0)

        def keep(data: memoryview) -> int:
            data[:] = head[: key.size]
            return self._save(info, key, data)

        with contextlib.suppress(MemoryError):
            if key.size and (block := self._cache.plan(key)):
                self._cache.fetch(block, keep)
                self._planned[key] = block
        return info

    def _index(self, offset: int) -> int:
        return offset // self._block_size + 1 if offset >= self._head_size else 0

    def _key(self, info: Info, index: int) -> BlockKey:
        start = max(self._head_size, (index - 1) * self._block_size) if index else 0
        return BlockKey(self._file, self._version(info), start, min(self.block_end(start), info.size) - start)

    def _version(self, info: Info) -> str:
        # A size and a time can stay the same across a rewrite, so such blocks are never shared.
        return info.version if info.is_exact else f"{self._private} {info.version}"

    def _stream(self, info: Info, start: int, end: int) -> Stream:
        first, last = self._index(start), self._index(end - 1)
        must_wait = self._cache.peek(self._key(info, last)) is None
        with self._lock:
            stream = self._read_ahead.follow(first, last, must_wait, self._backend.pace.usual_window)
        if end == info.size and first > 1:
            self._backend.pace.usual_window = stream.window
        return stream

    def _read_block(
        self, info: Info, stream: Stream, start: int, end: int, position: int, deliver: Deliver, length: int
    ) -> int:
        check_cancelled()
        index = self._index(start)
        block = self._cache.pin(self._key(info, index))
        try:
            if block.is_popular and len(stream.repeats) < 2:
                stream.repeats.add(index)
            self._plan(info, stream, index, self._index(end - 1))
            if not self._await(info, block):
                return 0
            piece = block.data[start - block.key.start : end - block.key.start]
            with self._lock:
                if info is not self.info:
                    raise Changed
                self._checksums[index] = (block.key.size, block.checksum)
                self._planned.pop(block.key, None)
                if start + len(piece) == end < block.key.start + block.key.size:
                    self._lend(block)
            deliver(position, piece)
            return len(piece)
        finally:
            is_streaming = length >= _LARGE_READ or stream.window > 0
            self._cache.unpin(block, spent=is_streaming and end >= block.key.start + block.key.size)

    def _await(self, info: Info, block: Block) -> bool:
        """False if the fetch was somebody else's, and they called it off."""
        self._cache.fetch(block, functools.partial(self._load, info, block.key))
        try:
            self._cache.wait(block)
        except Cancelled:
            check_cancelled()
            return False
        return True

    def _plan(self, info: Info, stream: Stream, index: int, last_needed: int) -> None:
        """Starts to fetch the rest of this read, and the stream's window beyond it."""
        settings = config.current()
        widest = max(stream.window, min(settings.concurrency, settings.memory_limit // 4 // self._block_size))
        useful = _DISK_WINDOW if self._is_on_disk else self._backend.pace.useful_window(self._block_size)
        last = min(last_needed + int(min(stream.window, useful)), index + widest, self._index(info.size - 1))
        for ahead in range(max(index + 1, stream.planned), last + 1):
            key = self._key(info, ahead)
            if ahead > last_needed and len(stream.repeats) < 2 and self._cache.was_spent(key):
                return  # another of a restore's threads has read from here on
            try:
                block = self._cache.plan(key)
            except MemoryError:
                return
            stream.planned = ahead + 1
            if block:
                with self._lock:
                    self._planned[block.key] = block
                fetch = functools.partial(self._cache.fetch, block, functools.partial(self._load, info, block.key))
                self._backend.transfers().submit(fetch, lambda: stream.dropped)

    def _load(self, info: Info, key: BlockKey, data: memoryview) -> int:
        check_cancelled()
        disk = disk_cache() if info.is_exact else None
        checksum = disk.load(key, data) if disk else None
        self._is_on_disk = checksum is not None
        if checksum is not None:
            return checksum
        known = self._known_start(info, key)
        data[: len(known)] = known
        if len(known) < key.size:
            started = time.monotonic()
            self._backend.read(self._location.path, key.start + len(known), data[len(known) :], info)
            if 2 * (key.size - len(known)) >= self._block_size:
                self._backend.pace.note_fetch(time.monotonic() - started)
        return self._save(info, key, data)

    def _known_start(self, info: Info, key: BlockKey) -> memoryview:
        earlier = self._earlier
        if earlier and key.start < earlier.size and info.extends(earlier):
            return self._cache.peek(self._key(earlier, self._index(key.start))) or memoryview(b"")
        return memoryview(b"")

    @staticmethod
    def _save(info: Info, key: BlockKey, data: memoryview) -> int:
        checksum = crc32(data)
        if info.is_exact and (disk := disk_cache()):
            disk.save(key, data, checksum)
        return checksum

    def _lend(self, block: Block) -> None:
        if self.borrower and block is not self._lent:
            with self._cache.budget.lock:
                last = self._lent
                self._end_loan(passed=bool(last and last.key.start + last.key.size == block.key.start))
                self._lent = block
                block.recalls.add(self._recall)
                self.borrower(block.data, block.key.start)

    def _recall(self, block: Block) -> None:
        """Runs under the cache's lock."""
        if self.borrower:
            self.borrower(memoryview(b""), 0)
        block.recalls.discard(self._recall)
        self._lent = None

    def _end_loan(self, passed: bool = False) -> None:
        with self._cache.budget.lock:
            if block := self._lent:
                self._recall(block)
                self._cache.give_up(block, spent=passed)

    def _drop_blocks(self, info: Info) -> None:
        with self._lock:
            self._read_ahead.drop_all()
            self._end_loan()
            planned, self._planned = self._planned, {}
        for block in planned.values():
            self._cache.give_up(block)
            if not block.was_read and block.data:
                metrics().count("wasted_read_ahead", block.key.size)
        if not info.is_exact:
            self._cache.clear(self._file, self._version(info))

    def _trusts_end(self, delivered: int) -> bool:
        """Reading a small file to its end costs no second request. Coming back to the end does."""
        checked_at, self._checked_at = self._checked_at, 0.0
        return self.info.is_complete or (delivered > 0 and time.monotonic() - checked_at < _FRESH_SECONDS)

    def _follow(self, old: Info, *, needs_growth: bool) -> bool:
        """Moves to the store's current version, if nobody could tell that from having read it all along."""
        with self._follow_lock:
            for _ in range(_MOST_CHANGES):
                if self.info is not old:
                    return True
                try:
                    new = self._backend.stat_file(self._location.path)
                except NotFound:
                    return False
                if new.version in (old.version, self._rejected) or (needs_growth and new.size <= old.size):
                    return False
                with contextlib.suppress(Changed):
                    return self._adopt(old, new)
            raise Changed

    def _adopt(self, old: Info, new: Info) -> bool:
        compared: set[tuple[int, tuple[int, int]]] = set()
        while True:
            with self._lock:
                unproven = [] if new.extends(old) else sorted(self._checksums.items() - compared)
                if not unproven:
                    self._earlier, self.info, self._checked_at = old, new, time.monotonic()
                    break
            # One block first: most rewrites differ there.
            batch = unproven if compared else unproven[:1]
            if new.size < old.size or not all(parallel_map(functools.partial(self._is_same, new), batch, 4)):
                self._rejected = new.version
                return False
            compared.update(batch)
        self._drop_blocks(old)
        return True

    def _is_same(self, new: Info, handed_out: tuple[int, tuple[int, int]]) -> bool:
        index, (size, checksum) = handed_out
        while True:
            block = self._cache.pin(self._key(new, index))
            try:
                if self._await(new, block):
                    return crc32(block.data[:size]) == checksum
            finally:
                self._cache.unpin(block)
