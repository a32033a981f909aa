"""Decompresses gzip with ISA-L, which is several times as fast as zlib on masks."""

import io
from typing import IO, Any

from PartVesselGen.Logic.formats.volume_file import DAMAGED
from PartVesselGen.Logic.runtime import InputError

GZIP_MAGIC = b"\x1f\x8b"


def gunzipped(file: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Members(file))


class _Members(io.RawIOBase):
    """Stray bytes after the last member are ignored, as ITK does. isal's own reader loses the last voxels to them."""

    def __init__(self, file: IO[bytes]) -> None:
        from isal import igzip_lib

        self._isal, self._file = igzip_lib, file
        self._member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            compressed = self._file.read(1 << 16) if self._member.needs_input or self._member.eof else b""
            if self._member.eof:
                if not (compressed := self._member.unused_data + compressed).startswith(GZIP_MAGIC):
                    return 0
                self._member = self._isal.IgzipDecompressor(self._isal.DECOMP_GZIP)
            elif self._member.needs_input and not compressed:
                raise InputError(DAMAGED)
            try:
                data = self._member.decompress(compressed, len(buffer))
            except self._isal.IsalError:
                raise InputError(DAMAGED) from None
        buffer[: len(data)] = data
        return len(data)
