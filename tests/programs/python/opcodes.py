"""Prints, as JSON, each opcode's name, role and cache entries. One with neither is left out."""

import dis
import json
import opcode

ROLES = {
    "local": "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_AND_CLEAR",
    "two-locals": "LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    "second-local": "STORE_FAST_LOAD_FAST",
    "cell": "LOAD_DEREF LOAD_CLOSURE LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF",
    "global": "LOAD_GLOBAL",
    "name": "LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS IMPORT_FROM",
    "import": "IMPORT_NAME",
    "attribute": "LOAD_ATTR LOAD_METHOD",
    "super-attribute": "LOAD_SUPER_ATTR",
    "constant": "LOAD_CONST",
    "drop": "POP_TOP",
    "extend": "EXTENDED_ARG",
    "leave": "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE",
    "protect": "SETUP_FINALLY SETUP_WITH SETUP_ASYNC_WITH",
    "jump-forward": "JUMP_FORWARD",
    "jump-backward": "JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT",
    "jump-absolute": "JUMP_ABSOLUTE",
    "hidden": "ENTER_EXECUTOR LINE INSTRUCTION TRACE_RECORD",
    "other": "END_ASYNC_FOR",
}
ROLE_OF = {name: role for role, names in ROLES.items() for name in names.split()}
NAMES = {number: name for name, number in getattr(dis, "_all_opmap", dis.opmap).items()}
CACHES = getattr(opcode, "_inline_cache_entries", {})


def describe(number):
    name = NAMES.get(number, "")
    plain = getattr(dis, "deoptmap", {}).get(name, name).replace("INSTRUMENTED_", "")
    base, role = dis.opmap.get(plain), "other"
    if plain in ROLE_OF:
        role = ROLE_OF[plain]
    elif base in dis.hasjabs:
        role = "branch-absolute"
    elif base in dis.hasjrel:
        role = "branch-backward" if "BACKWARD" in plain else "branch-forward"
    return name, role, CACHES[base or 0] if isinstance(CACHES, list) else CACHES.get(plain, 0)


table = {number: describe(number) for number in range(256)}
print(json.dumps({number: row for number, row in table.items() if row[1:] != ("other", 0)}))
