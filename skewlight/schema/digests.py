"""SHA-256 digests that are stored end to end in one byte string."""

DIGEST_BYTES = 32


def split_digests(joined: bytes) -> list[bytes]:
    return [joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)]
