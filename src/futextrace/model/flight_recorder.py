"""What the entries of PyTorch's Flight Recorder mean, whether read from memory or from a dump."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from futextrace.model.ranks import Operation, Shapes, worth_keeping

Site = tuple[tuple[str, str, int], ...]

TENSORS_KEPT = 16
BATCH = "coalesced"  # the entry that closes a batch, and the only one that is ever completed
_PARTS_KEPT = 64
_FRAMES_KEPT = 4
_FILE_LENGTH = 400
_TRANSFER = re.compile(r"(send|recv) \d+ ?(?:->|<-) ?(\d+)")
_WRAPPERS = re.compile(r"(?:^|/)torch/|^\?\?$|^$|\.(?:cpp|cc|c|h|so[.\d]*)$")


class Entry(Struct, frozen=True, gc=False):
    """Its tensors are cut to `TENSORS_KEPT`."""

    title: str  # "gloo:all_reduce", "nccl:send 0->1"
    number: int
    transfer: bool
    order: int | None
    shapes: Shapes | None
    output_shapes: Shapes | None
    dtypes: tuple[str, ...]
    thread: str | None
    site: Site
    timeout_ms: int | None

    @property
    def name(self) -> str:
        return self.title.partition(":")[2] or self.title


def library_of(title: str) -> str:
    backend, colon, _ = title.partition(":")
    return "NCCL" if backend == "nccl" or not colon else backend


def description_of(text: str) -> str | None:
    return None if text in ("", "undefined") else text


def call_site(frames: Iterable[tuple[str, str, int]]) -> Site:
    """The callers outside torch or, if there are none, as in a backward pass, those inside it."""
    callers: list[tuple[str, str, int]] = []
    wrappers: list[tuple[str, str, int]] = []
    for function, file, line in frames:
        file = file[-_FILE_LENGTH:]
        (wrappers if _is_wrapper(file) else callers).append((function[:200], file, line))
        if len(callers) == _FRAMES_KEPT:
            break
    return tuple(callers or wrappers[:_FRAMES_KEPT])


@lru_cache(1024)
def _is_wrapper(file: str) -> bool:
    return bool(_WRAPPERS.search(file))


def batches_kept(transfer: Sequence[bool], done: Sequence[bool]) -> list[int]:
    """Positions in a group's log. Collectives and transfers complete apart, so each has its own."""
    kinds = ([at for at, each in enumerate(transfer) if each == kind] for kind in (False, True))
    return sorted(kind[at] for kind in kinds for at in worth_keeping([done[at] for at in kind]))


def operations(batch: Iterable[Entry], done: bool, ranks: Sequence[int]) -> list[Operation]:
    """Of the entries that share their numbers. `ranks` are the group's, in its own order."""
    entries = list(islice(batch, _PARTS_KEPT))
    parts = [entry for entry in entries if entry.name != BATCH] or entries
    found = []
    # A batch of collectives is one collective, whose tensors may differ between ranks.
    for entry in parts if parts[0].transfer else parts[:1]:
        name, peer = entry.name, None
        if match := _TRANSFER.fullmatch(name):
            name, place = match[1], int(match[2])
            peer = ranks[place] if place < len(ranks) else None
        is_sized = entry.name != BATCH and (entry.transfer or len(parts) == 1)
        operation = Operation(
            number=entry.number,
            name=name,
            done=done,
            order=entry.order,
            shapes=entry.shapes if is_sized else None,
            output_shapes=entry.output_shapes if is_sized else None,
            dtypes=entry.dtypes,
            transfer=entry.transfer,
            peer=peer,
            thread=entry.thread,
            site=entry.site,
            timeout=entry.timeout_ms / 1000 if entry.timeout_ms else None,
        )
        found.append(operation)
    return found
