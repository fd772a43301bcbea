"""The running kernel's types, read through libbpf."""

import ctypes
import struct
from ctypes import c_char_p, c_int, c_uint32, c_void_p

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf.libbpf import function

PATH = "/sys/kernel/btf/vmlinux"
_STRUCT, _UNION, _TYPEDEF, _FUNCTION = 4, 5, 8, 12
_TYPE = struct.Struct("III")  # name, kind and member count, size
_MEMBER = struct.Struct("III")  # name, type, offset in bits


class KernelTypes:
    def __init__(self) -> None:
        self._find = function("btf__find_by_name_kind", c_int, c_void_p, c_char_p, c_uint32)
        self._type = function("btf__type_by_id", c_void_p, c_void_p, c_uint32)
        self._name = function("btf__name_by_offset", c_char_p, c_void_p, c_uint32)
        self._resolve = function("btf__resolve_type", c_int, c_void_p, c_uint32)
        self._free = function("btf__free", None, c_void_p)
        self._btf = function("btf__parse_raw", c_void_p, c_char_p)(PATH.encode())
        if function("libbpf_get_error", ctypes.c_long, c_void_p)(self._btf) or not self._btf:
            raise ProbesUnavailable(f"This libbpf cannot parse {PATH}.", "Upgrade libbpf and BCC.")
        self._offsets: dict[str, dict[str, int]] = {}

    def _id(self, name: str, kind: int) -> int | None:
        found: int = self._find(self._btf, name.encode(), kind)
        return found if found > 0 else None

    def has_tracepoint(self, name: str) -> bool:
        return self._id(f"btf_trace_{name}", _TYPEDEF) is not None

    def function_id(self, name: str) -> int | None:
        return self._id(name, _FUNCTION)

    def size(self, name: str) -> int:
        found = self._id(name, _STRUCT)
        return self._header(found)[2] if found else 0

    def offsets(self, name: str) -> dict[str, int]:
        """Where each member of a struct is, in bytes."""
        if name not in self._offsets:
            found = self._id(name, _STRUCT)
            self._offsets[name] = self._members(found) if found else {}
        return self._offsets[name]

    def _header(self, type_id: int) -> tuple[int, ...]:
        return _TYPE.unpack(ctypes.string_at(self._type(self._btf, type_id), _TYPE.size))

    def _members(self, type_id: int) -> dict[str, int]:
        info = self._header(type_id)[1]
        if (info >> 24) & 0x1F not in (_STRUCT, _UNION):
            return {}
        first = self._type(self._btf, type_id) + _TYPE.size
        members = ctypes.string_at(first, (info & 0xFFFF) * _MEMBER.size)
        offsets = {}
        for name, member_type, bits in _MEMBER.iter_unpack(members):
            offset = (bits & 0xFFFFFF) // 8
            if name:
                offsets[self._name(self._btf, name).decode()] = offset
            else:  # an anonymous struct or union lends its members to its parent
                inner = self._members(self._resolve(self._btf, member_type))
                offsets.update({member: offset + at for member, at in inner.items()})
        return offsets

    def close(self) -> None:
        if self._btf:
            self._free(self._btf)
            self._btf = None
