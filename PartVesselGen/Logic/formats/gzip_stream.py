"""Decompresses gzip with ISA-L, which is several times as fast as zlib on masks."""

import io
from typing import IO, Any

from PartVesselGen.Logic.formats.volume_file import DAMAGED
from PartVesselGen.Logic.runtime import InputError

GZIP_MAGIC = b"\x1f\x8b"
_READ_BYTES = 1 << 16


def gunzipped(file: IO[bytes]) -> IO[bytes]:
    """Return a stream of the decompressed bytes, from the file's current position."""
    return io.BufferedReader(_GzipReader(file))


class _GzipReader(io.RawIOBase):
    """Decompresses the members of a gzip file one after another.

    Stray bytes after the last member are ignored, as ITK does. isal's own reader loses the last voxels to them.
    """

    def __init__(self, file: IO[bytes]) -> None:
        from isal import igzip_lib

        self._isal = igzip_lib
        self._file = file
        self._member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            compressed = b""
            if self._member.eof:
                compressed = self._member.unused_data + self._file.read(_READ_BYTES)
                if not compressed.startswith(GZIP_MAGIC):
                    return 0
                self._member = self._isal.IgzipDecompressor(self._isal.DECOMP_GZIP)
            elif self._member.needs_input:
                compressed = self._file.read(_READ_BYTES)
                if not compressed:
                    raise InputError(DAMAGED)
            try:
                data = self._member.decompress(compressed, len(buffer))
            except self._isal.IsalError:
                raise InputError(DAMAGED) from None
        buffer[: len(data)] = data
        return len(data)
