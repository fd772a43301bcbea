"""Compiles one file with BCC: compiler_worker.py BCC_FOLDER SOURCE FLAG...

It prints each function's instructions, marshalled. It runs outside the virtual environment, so it
imports only the standard library and BCC.
"""

import ctypes
import importlib.util
import marshal
import os
import sys


def main(package: str, source: str, *flags: str) -> None:
    # That one package: its neighbours belong to another Python.
    spec = importlib.util.spec_from_file_location("bcc", f"{package}/__init__.py")
    assert spec and spec.loader
    bcc = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(bcc)

    module = bcc.BPF(src_file=os.fsencode(source), cflags=flags, allow_rlimit=False).module
    library = bcc.libbcc.lib
    functions = {}
    for number in range(library.bpf_num_functions(module)):
        name = library.bpf_function_name(module, number)
        start = library.bpf_function_start(module, name)
        functions[name.decode()] = ctypes.string_at(start, library.bpf_function_size(module, name))
    sys.stdout.buffer.write(marshal.dumps(functions))
    sys.stdout.flush()
    os._exit(0)  # tearing LLVM down takes time


if __name__ == "__main__":
    main(*sys.argv[1:])
