// Prints the layout of the CPython whose headers it is compiled with, as "name value" lines.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <structmember.h>

#define MINOR PY_MINOR_VERSION
#include <internal/pycore_pystate.h>
#if MINOR >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if MINOR >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#endif
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#endif

#define SHOW(name, value) printf(#name " %ld\n", (long)(value))
#define AT(name, type, field) SHOW(name, offsetof(type, field))

static int kind_shift(void) {
    PyASCIIObject text = {0};
    unsigned bits;
    text.state.kind = 1;
    memcpy(&bits, &text.state, sizeof bits);
    return __builtin_ctz(bits);
}

static void objects(void) {
    SHOW(head, sizeof(PyObject));
    AT(ob_type, PyObject, ob_type);
    AT(type_name, PyTypeObject, tp_name);
    AT(type_size, PyTypeObject, tp_basicsize);
    AT(type_flags, PyTypeObject, tp_flags);
    AT(type_members, PyTypeObject, tp_members);
    AT(type_base, PyTypeObject, tp_base);
    AT(type_bases, PyTypeObject, tp_bases);
    AT(type_dict, PyTypeObject, tp_dict);
    AT(type_dict_offset, PyTypeObject, tp_dictoffset);
    AT(type_shared_keys, PyHeapTypeObject, ht_cached_keys);
    AT(str_state, PyASCIIObject, state);
    SHOW(str_kind_shift, kind_shift());
    SHOW(str_ascii, sizeof(PyASCIIObject));
    SHOW(str_compact, sizeof(PyCompactUnicodeObject));
    AT(bytes_data, PyBytesObject, ob_sval);
    AT(tuple_items, PyTupleObject, ob_item);
    AT(dict_keys, PyDictObject, ma_keys);
#if MINOR >= 11
    AT(dict_values_start, PyDictValues, values);
    AT(keys_count, PyDictKeysObject, dk_nentries);
#endif
#if MINOR >= 13
    SHOW(managed_dict, MANAGED_DICT_OFFSET);
#endif
    AT(function_code, PyFunctionObject, func_code);
    AT(function_globals, PyFunctionObject, func_globals);
    AT(function_defaults, PyFunctionObject, func_defaults);
    AT(function_closure, PyFunctionObject, func_closure);
}

static void code(void) {
    AT(code_file, PyCodeObject, co_filename);
    AT(code_first_line, PyCodeObject, co_firstlineno);
    AT(code_constants, PyCodeObject, co_consts);
    AT(code_names, PyCodeObject, co_names);
#if MINOR >= 10
    AT(code_lines, PyCodeObject, co_linetable);
#else
    AT(code_lines, PyCodeObject, co_lnotab);
#endif
#if MINOR >= 11
    AT(code_name, PyCodeObject, co_qualname);
    AT(code_variables, PyCodeObject, co_localsplusnames);
    AT(code_exceptions, PyCodeObject, co_exceptiontable);
    AT(code_bytecode, PyCodeObject, co_code_adaptive);
#else
    AT(code_name, PyCodeObject, co_name);
    AT(code_bytecode, PyCodeObject, co_code);
    AT(code_variables, PyCodeObject, co_varnames);
#endif
#if defined(Py_GIL_DISABLED) && MINOR >= 14
    AT(code_copies, PyCodeObject, co_tlbc);
    AT(frame_copy, _PyInterpreterFrame, tlbc_index);
#endif
}

static void frames(void) {
#if MINOR >= 11
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(frame_globals, _PyInterpreterFrame, f_globals);
    AT(generator_state, PyGenObject, gi_frame_state);
    AT(generator_frame, PyGenObject, gi_iframe);
    AT(frame_locals, _PyInterpreterFrame, localsplus);
#if MINOR >= 13
    AT(frame_code, _PyInterpreterFrame, f_executable);
    AT(frame_instruction, _PyInterpreterFrame, instr_ptr);
#else
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_instruction, _PyInterpreterFrame, prev_instr);
    AT(cframe_frame, _PyCFrame, current_frame);
#endif
#if MINOR >= 12
    AT(frame_entry, _PyInterpreterFrame, owner);
#else
    AT(frame_entry, _PyInterpreterFrame, is_entry);
#endif
#else
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_globals, PyFrameObject, f_globals);
    AT(frame_locals, PyFrameObject, f_localsplus);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_instruction, PyFrameObject, f_lasti);
    AT(frame_block_count, PyFrameObject, f_iblock);
    AT(frame_blocks, PyFrameObject, f_blockstack);
#endif
}

static void state(void) {
    AT(thread_next, PyThreadState, next);
    AT(thread_ident, PyThreadState, thread_id);
#if MINOR >= 13
    AT(thread_frame, PyThreadState, current_frame);
#elif MINOR >= 11
    AT(thread_frame, PyThreadState, cframe);
#else
    AT(thread_frame, PyThreadState, frame);
#endif
    AT(interpreter_next, PyInterpreterState, next);
#if MINOR >= 11
    AT(thread_tid, PyThreadState, native_thread_id);
    AT(interpreter_threads, PyInterpreterState, threads.head);
#else
    AT(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if MINOR >= 12
    AT(interpreter_modules, PyInterpreterState, imports.modules);
    AT(gil, PyInterpreterState, ceval.gil);
#else
    AT(interpreter_modules, PyInterpreterState, modules);
    AT(gil, _PyRuntimeState, ceval.gil);
#endif
    AT(gil_start, struct _gil_runtime_state, interval);
    AT(runtime_interpreters, _PyRuntimeState, interpreters.head);
#if MINOR >= 9
    AT(runtime_finalizing, _PyRuntimeState, _finalizing);
#else
    AT(runtime_finalizing, _PyRuntimeState, finalizing);
#endif
#if MINOR >= 13
    AT(debug.runtime_finalizing, _Py_DebugOffsets, runtime_state.finalizing);
    AT(debug.runtime_interpreters, _Py_DebugOffsets, runtime_state.interpreters_head);
    AT(debug.interpreter_next, _Py_DebugOffsets, interpreter_state.next);
    AT(debug.interpreter_threads, _Py_DebugOffsets, interpreter_state.threads_head);
    AT(debug.interpreter_modules, _Py_DebugOffsets, interpreter_state.imports_modules);
    AT(debug.gil, _Py_DebugOffsets, interpreter_state.ceval_gil);
    AT(debug.thread_next, _Py_DebugOffsets, thread_state.next);
    AT(debug.thread_frame, _Py_DebugOffsets, thread_state.current_frame);
    AT(debug.thread_ident, _Py_DebugOffsets, thread_state.thread_id);
    AT(debug.thread_tid, _Py_DebugOffsets, thread_state.native_thread_id);
    AT(debug.frame_previous, _Py_DebugOffsets, interpreter_frame.previous);
    AT(debug.frame_code, _Py_DebugOffsets, interpreter_frame.executable);
    AT(debug.frame_instruction, _Py_DebugOffsets, interpreter_frame.instr_ptr);
    AT(debug.frame_locals, _Py_DebugOffsets, interpreter_frame.localsplus);
    AT(debug.frame_entry, _Py_DebugOffsets, interpreter_frame.owner);
    AT(debug.code_file, _Py_DebugOffsets, code_object.filename);
    AT(debug.code_name, _Py_DebugOffsets, code_object.qualname);
    AT(debug.code_lines, _Py_DebugOffsets, code_object.linetable);
    AT(debug.code_first_line, _Py_DebugOffsets, code_object.firstlineno);
    AT(debug.code_variables, _Py_DebugOffsets, code_object.localsplusnames);
    AT(debug.code_bytecode, _Py_DebugOffsets, code_object.co_code_adaptive);
    AT(debug.head, _Py_DebugOffsets, pyobject.size);
    AT(debug.ob_type, _Py_DebugOffsets, pyobject.ob_type);
    AT(debug.type_name, _Py_DebugOffsets, type_object.tp_name);
    AT(debug.type_flags, _Py_DebugOffsets, type_object.tp_flags);
    AT(debug.tuple_items, _Py_DebugOffsets, tuple_object.ob_item);
    AT(debug.dict_keys, _Py_DebugOffsets, dict_object.ma_keys);
    AT(debug.bytes_data, _Py_DebugOffsets, bytes_object.ob_sval);
    AT(debug.str_state, _Py_DebugOffsets, unicode_object.state);
    AT(debug.str_ascii, _Py_DebugOffsets, unicode_object.asciiobject_size);
#endif
#if MINOR >= 14
    AT(debug.frame_copy, _Py_DebugOffsets, interpreter_frame.tlbc_index);
    AT(debug.code_copies, _Py_DebugOffsets, code_object.co_tlbc);
    AT(debug.generator_frame, _Py_DebugOffsets, gen_object.gi_iframe);
    AT(debug.generator_state, _Py_DebugOffsets, gen_object.gi_frame_state);
#endif
#if MINOR >= 15
    AT(debug.type_size, _Py_DebugOffsets, type_object.tp_basicsize);
    AT(debug.type_dict_offset, _Py_DebugOffsets, type_object.tp_dictoffset);
    AT(debug.type_shared_keys, _Py_DebugOffsets, heap_type_object.ht_cached_keys);
    AT(debug.str_compact, _Py_DebugOffsets, unicode_object.compactunicodeobject_size);
#endif
}

int main(void) {
    objects();
    code();
    frames();
    state();
}
