"""Prints each opcode's role and its number of cache entries, in the form that futextrace keeps."""

import dis
import opcode

ROLES = {
    "f": "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_AND_CLEAR",
    "F": "LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    "S": "STORE_FAST_LOAD_FAST",
    "c": "LOAD_DEREF LOAD_CLOSURE LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF",
    "g": "LOAD_GLOBAL",
    "n": "LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS IMPORT_NAME IMPORT_FROM",
    "a": "LOAD_ATTR LOAD_METHOD",
    "s": "LOAD_SUPER_ATTR",
    "k": "LOAD_CONST",
    "p": "POP_TOP",
    "e": "EXTENDED_ARG",
    "r": "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE",
    "h": "SETUP_FINALLY SETUP_WITH SETUP_ASYNC_WITH",
    "J": "JUMP_FORWARD",
    "B": "JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT",
    "X": "JUMP_ABSOLUTE",
    "?": "ENTER_EXECUTOR LINE INSTRUCTION",
    ".": "END_ASYNC_FOR",
}
ROLE_OF = {name: role for role, names in ROLES.items() for name in names.split()}
NAMES = {number: name for name, number in getattr(dis, "_all_opmap", dis.opmap).items()}
CACHES = getattr(opcode, "_inline_cache_entries", {})

roles = caches = ""
for number in range(256):
    name = NAMES.get(number, "")
    name = getattr(dis, "deoptmap", {}).get(name, name).replace("INSTRUMENTED_", "")
    base = dis.opmap.get(name)
    if name in ROLE_OF:
        roles += ROLE_OF[name]
    elif base in dis.hasjabs:
        roles += "x"
    elif base in dis.hasjrel:
        roles += "b" if "BACKWARD" in name else "j"
    else:
        roles += "."
    caches += str(CACHES.get(name, 0) if isinstance(CACHES, dict) else CACHES[base or 0]).replace(
        "10", "a"
    )
print(roles.rstrip("."))
print(caches.rstrip("0"))
