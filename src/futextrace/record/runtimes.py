"""Recognises the runtimes that schedule their own waits, by what they load and never by name."""

import contextlib

from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols

_LIBRARIES = {"libjvm": "jvm", "libcoreclr": "dotnet", "libnode": "node"}
# What a program with the runtime linked in exports, for its native extensions to call.
_EXPORTS = {"node_module_register": "node", "enif_make_atom": "beam", "DotNetRuntimeInfo": "dotnet"}
_GO_SECTIONS = (b".go.buildinfo", b".note.go.buildid")  # stripping leaves them


def opaque_runtime(process: Process) -> str | None:
    """A value for `ProcessInfo.runtime`."""
    stems = {name.partition(".so")[0] for name in process.library_names}
    for stem, runtime in _LIBRARIES.items():
        if stem in stems:
            return runtime
    with contextlib.suppress(OSError):
        path = process.target.executable(process.live_tid)
        mapping = next((each for each in process.code_mappings if each.path == path), None)
        if mapping and (module := process.part(Symbols).module(mapping)):
            program = module.binary()
            if any(map(program.elf.has_section, _GO_SECTIONS)):
                return "go"
            for name, runtime in _EXPORTS.items():
                if program.address_of(name, local=False):
                    return runtime
    return None
