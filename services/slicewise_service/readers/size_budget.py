"""Limits on the decompressed size of a file, and on the memory used to parse it."""

from slicewise_service.errors import LimitExceededError


class SizeBudget:
    """The limits for reading one file. Readers call its methods before they allocate."""

    def __init__(self, max_decompressed_bytes: int, max_memory_bytes: float) -> None:
        self.remaining_bytes = max_decompressed_bytes
        self._max_decompressed_bytes = max_decompressed_bytes
        self._max_memory_bytes = max_memory_bytes

    def consume_bytes(self, byte_count: int) -> None:
        """Count `byte_count` towards the file's total decompressed size."""
        self.remaining_bytes -= byte_count
        if self.remaining_bytes < 0:
            raise LimitExceededError.for_field(
                "body",
                f"decompresses to more than {self._max_decompressed_bytes:,} bytes; "
                "convert it to npy, or split it into smaller files",
            )

    def check_memory(self, byte_count: int) -> None:
        """Check a parser's estimated peak memory. Estimates do not accumulate."""
        if byte_count > self._max_memory_bytes:
            raise LimitExceededError.for_field(
                "body",
                f"requires about {byte_count / 1e6:,.0f} MB to read, which exceeds "
                "max_memory_bytes; convert it to npy, or split it into smaller files",
            )
