"""Where each 64-bit CPython keeps its fields, in bytes. Tests compare these with its headers.

From 3.13 the offsets that a process publishes in its debug table replace those given here.
"""

from msgspec import Struct
from msgspec.structs import asdict, replace


class Layout(Struct, frozen=True):
    """The defaults are those of 3.8. A field that a version lacks is never read."""

    minor: int = 8

    head: int = 16  # the size of PyObject; most small objects have their fields right after it
    ob_type: int = 8
    type_name: int = 24
    type_size: int = 32
    type_flags: int = 168
    type_members: int = 240
    type_base: int = 256
    type_dict: int = 264
    type_dict_offset: int = 288
    type_bases: int = 336
    type_shared_keys: int = 872
    str_state: int = 32
    str_kind_shift: int = 2
    str_ascii: int = 48
    str_compact: int = 72
    bytes_data: int = 32
    tuple_items: int = 24
    dict_keys: int = 32
    dict_values_start: int = 0
    keys_count: int = 32
    managed_dict: int = -24
    function_code: int = 16
    function_globals: int = 24
    function_defaults: int = 32
    function_closure: int = 48

    code_file: int = 104
    code_name: int = 112  # the qualified name from 3.11
    code_first_line: int = 40
    code_constants: int = 56
    code_names: int = 64
    code_variables: int = 72
    code_lines: int = 120
    code_exceptions: int = 0
    code_bytecode: int = 48  # before 3.11, a pointer to bytes
    code_copies: int = 0  # free-threaded 3.14 runs a copy of the bytecode in each thread

    frame_previous: int = 24
    frame_code: int = 32
    frame_globals: int = 48
    frame_instruction: int = 104
    frame_locals: int = 360
    frame_block_count: int = 112
    frame_blocks: int = 120
    frame_entry: int = 0  # tells where a call of the evaluation loop begins
    frame_copy: int = 0
    cframe_frame: int = 0
    generator_state: int = 0
    generator_frame: int = 0

    thread_next: int = 8
    thread_frame: int = 24
    thread_ident: int = 176
    thread_tid: int = 0
    interpreter_next: int = 0
    interpreter_threads: int = 8
    interpreter_modules: int = 56
    runtime_interpreters: int = 32
    runtime_finalizing: int = 16
    gil: int = 1152  # in the runtime; from 3.12, a pointer in the interpreter
    gil_start: int = 0


_38 = Layout()
_39 = replace(_38, minor=9, type_shared_keys=864, interpreter_modules=856, gil=352)
_310 = replace(
    _39,
    minor=10,
    type_shared_keys=872,
    function_globals=16,
    function_code=48,
    function_defaults=56,
    function_closure=72,
    frame_instruction=96,
    frame_block_count=104,
    frame_blocks=112,
    frame_locals=352,
)
_311 = replace(
    _310,
    minor=11,
    keys_count=24,
    code_constants=24,
    code_names=32,
    code_exceptions=40,
    code_first_line=72,
    code_variables=96,
    code_file=112,
    code_name=128,
    code_lines=136,
    code_bytecode=184,
    frame_globals=8,
    frame_previous=48,
    frame_instruction=56,
    frame_entry=68,
    frame_locals=72,
    cframe_frame=8,
    generator_state=75,
    generator_frame=80,
    thread_frame=56,
    thread_ident=152,
    thread_tid=160,
    interpreter_threads=16,
    interpreter_modules=888,
    runtime_finalizing=24,
    runtime_interpreters=40,
    gil=360,
)
_312 = replace(
    _311,
    minor=12,
    type_shared_keys=880,
    str_ascii=40,
    str_compact=56,
    code_first_line=68,
    code_bytecode=192,
    frame_code=0,
    frame_previous=8,
    frame_globals=24,
    frame_entry=70,
    cframe_frame=0,
    generator_state=67,
    generator_frame=72,
    thread_ident=136,
    thread_tid=144,
    interpreter_threads=72,
    interpreter_modules=944,
    gil=384,
)
_313 = replace(_312, minor=13, dict_values_start=8)
_314 = replace(_313, minor=14)
_315 = replace(_314, minor=15)


def _free_threaded(base: Layout, **changes: int) -> Layout:
    """Every object's header is 16 bytes longer, and the GIL begins with a switch."""
    in_objects = ("head", "ob", "type", "str", "bytes", "tuple", "function", "code", "generator")
    moved = {
        name: offset + 16
        for name, offset in asdict(base).items()
        if name.startswith(in_objects) and offset
    }
    moved |= {"dict_keys": 48, "str_kind_shift": 2, "managed_dict": -8, "gil_start": 8}
    return replace(base, **moved | changes)


# (minor version, free-threaded) -> layout
LAYOUTS = {(each.minor, False): each for each in (_38, _39, _310, _311, _312, _313, _314, _315)}
LAYOUTS[13, True] = _free_threaded(_313)
LAYOUTS[14, True] = _free_threaded(_314, str_kind_shift=8)
