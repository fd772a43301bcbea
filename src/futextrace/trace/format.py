"""The framing of a trace file, and its limits. docs/trace-format.md describes both."""

import struct
import zlib

from msgspec import Struct

from futextrace import __version__
from futextrace.model.errors import TraceError

FORMAT = 1
MAGIC = b"\x89FTX\r\n\x1a\n"  # a transfer in text mode cannot leave this intact
CHUNK_MARK = b"\xf7FXC"

EVENTS, KEYFRAME, END = 1, 2, 3

MAX_RAW = 16 << 20  # bytes in a chunk, decompressed
MAX_STORED = MAX_RAW + (1 << 20)
MAX_EXPANSION = 100  # decompressed size over stored size
MAX_RECORDS = 1 << 16  # in a chunk; the same for its stacks
MAX_FRAMES = 1024  # in a stack
MAX_TIME = 1e10  # seconds, either side of the clock's zero
MAX_NUMBER = 1e19  # what any other float is read as, if it is far larger than this

_FILE = struct.Struct("<8sHH16s")
_CHUNK = struct.Struct("<4sBHHIIddI")
_CHECKSUM = struct.Struct("<I")
FILE_HEADER_SIZE = _FILE.size + _CHECKSUM.size
CHUNK_HEADER_SIZE = _CHUNK.size + _CHECKSUM.size


class Chunk(Struct, frozen=True, gc=False):
    """A chunk's header, and where its payload is."""

    kind: int
    part: int  # a keyframe may need several chunks
    parts: int
    stored: int
    raw: int
    first: float  # the earliest time in it
    last: float  # the latest; for a keyframe, the moment that it describes
    checksum: int
    position: int = 0  # of the header, in the file
    payload: bytes | None = None  # set while it is in memory

    @property
    def size(self) -> int:
        return CHUNK_HEADER_SIZE + self.stored

    @property
    def within_limits(self) -> bool:
        return (
            self.stored <= MAX_STORED
            and self.raw <= min(MAX_RAW, self.stored * MAX_EXPANSION)
            and -MAX_TIME <= self.first <= self.last <= MAX_TIME  # false for NaN
        )

    def header(self) -> bytes:
        sizes = (self.kind, self.part, self.parts, self.stored, self.raw)
        return _sealed(_CHUNK.pack(CHUNK_MARK, *sizes, self.first, self.last, self.checksum))


def parse_chunk_header(data: bytes, position: int) -> Chunk | None:
    """None unless `data` is a whole, undamaged header."""
    if len(data) != CHUNK_HEADER_SIZE or not data.startswith(CHUNK_MARK) or not _intact(data):
        return None
    _, kind, part, parts, stored, raw, first, last, checksum = _CHUNK.unpack_from(data)
    return Chunk(kind, part, parts, stored, raw, first, last, checksum, position)


def file_header(written_in: int = FORMAT, oldest_reader: int = FORMAT) -> bytes:
    return _sealed(_FILE.pack(MAGIC, written_in, oldest_reader, __version__.encode()))


def check_file_header(data: bytes, name: str) -> bool:
    """Refuse what is not a trace that this release can read. False if the header is damaged."""
    if not data:
        raise TraceError(f"{name} is empty, so it is not a trace.", "Record the job again.")
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise TraceError(
            f"{name} is not a futextrace trace.",
            "Give a .ftx file made by `futextrace record` or `futextrace why -o`.",
        )
    if len(data) < FILE_HEADER_SIZE:
        raise TraceError(f"{name} is cut off inside its header.", "Copy or record it again.")
    if not _intact(data):
        return False
    _, written_in, oldest_reader, release = _FILE.unpack_from(data)
    if oldest_reader > FORMAT:
        writer = "".join(chr(byte) for byte in release if 0x20 < byte < 0x7F)
        raise TraceError(
            f"{name} is in trace format {written_in}, written by futextrace {writer}; "
            f"futextrace {__version__} reads format {FORMAT}.",
            f"Upgrade to futextrace {writer} or later.",
        )
    return True


def _sealed(header: bytes) -> bytes:
    return header + _CHECKSUM.pack(zlib.crc32(header))


def _intact(header: bytes) -> bool:
    return _sealed(header[: -_CHECKSUM.size]) == header
