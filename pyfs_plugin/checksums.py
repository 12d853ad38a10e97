"""CRC-32 of every block and part. zlib-ng, which the stores' extras install, gives zlib's result eight times as fast."""

try:
    from zlib_ng.zlib_ng import crc32
except ImportError:
    from zlib import crc32  # type: ignore[assignment]

__all__ = ["crc32"]
