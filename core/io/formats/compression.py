"""This module detects a file's compression from its first bytes."""

_CODEC_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}


def detect_compression(first_bytes: bytes) -> str | None:
    """Returns Arrow's name for the codec, or None if the file is not compressed."""
    for magic, codec in _CODEC_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            return codec
    return None
