"""`--probe condvar`: the latest notify and wait on each condition variable."""

import contextlib
import re

from futextrace.model.events import BlindSpot, CondvarUse, Event
from futextrace.record.ebpf.loader import Loader
from futextrace.record.ebpf.maps import LRU_HASH, Changes, Map
from futextrace.record.ebpf.uprobes import Uprobes
from futextrace.tracee.elf import ElfFile
from futextrace.tracee.mapped_files import open_mapped
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping

_FUNCTIONS = {
    "on_notify": ("pthread_cond_signal", "pthread_cond_broadcast"),
    "on_wait": ("pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"),
}
_C_LIBRARY = re.compile(r"/(libc|libpthread|ld-musl)[-.][^/]*$")


class CondvarProbes:
    def __init__(self, loader: Loader) -> None:
        # Nothing says when one is freed, so the least recently used make room.
        self._map = Map(LRU_HASH, "QQ", "QQQQ", loader.entries)
        self._uses = Changes(self._map)
        self._loader = loader
        self._uprobes = Uprobes(loader, "condvar.c", {"CONDVARS": self._map})
        self._forgotten: set[int] = set()
        self._blind_spots: list[tuple[str, int]] = []

    def notice(self, process: Process) -> None:
        libraries = [m for m in process.code_mappings if _C_LIBRARY.search(m.path)]
        # With no C library it is linked statically, and the program comes first.
        for mapping in libraries or process.code_mappings[:1]:
            try:
                self._attach(process, mapping)
            except (ProcessLookupError, FileNotFoundError):
                return
            except OSError as error:
                text = f"condition variables in process {process.pid} are not probed: {error}"
                self._blind_spots.append((text, process.pid))

    def _attach(self, process: Process, mapping: Mapping) -> None:
        with contextlib.closing(ElfFile(open_mapped(process, mapping))) as elf:
            for probe, names in _FUNCTIONS.items():
                offsets = {offset: 0 for offset in map(elf.file_offset, names) if offset}
                self._uprobes.attach(process.pid, elf.fd, probe, offsets)

    def forget(self, pid: int) -> None:
        self._uprobes.forget(pid)
        self._forgotten.add(pid)

    def totals(self, now: float) -> list[Event]:
        moment = self._loader.moment
        events: list[Event] = [BlindSpot(now, *spot) for spot in self._blind_spots]
        self._blind_spots.clear()
        for (pid, address), (notifier, notified, waiter, waited) in self._uses.read().items():
            uses = notifier or None, moment(notified), waiter or None, moment(waited)
            events.append(CondvarUse(now, pid, address, *uses))
        self._uses.delete([key for key in self._uses.known if key[0] in self._forgotten])
        self._forgotten.clear()
        return events

    def close(self) -> None:
        self._uprobes.close()
        self._map.close()
