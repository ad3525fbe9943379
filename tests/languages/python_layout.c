/* Holds our layout for one version of CPython to that version's headers. It is only compiled, with
 * optimisation, so that it serves for another architecture too: a field that differs is an error.
 */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include <stddef.h>

#include "agent/python/layouts.c" // NOLINT(bugprone-suspicious-include): its table is private

#ifdef Py_GIL_DISABLED
#define FREE_THREADED 1
#else
#define FREE_THREADED 0
#endif

__attribute__((error("differs from the headers"))) void differs(void);

#define SAME(ours, theirs) ((ours) == (theirs) ? (void)0 : differs())
#define FIELD(ours, type, theirs) SAME(l->ours, offsetof(type, theirs))
#define DESCRIBED(ours, theirs) \
    SAME(offsetof(struct debug_offsets, ours), offsetof(_Py_DebugOffsets, theirs))

static const struct python_layout *const l =
    &layouts[PY_MINOR_VERSION - 9 + (PY_MINOR_VERSION > 13) + FREE_THREADED];

void check_threads(void)
{
    SAME(l->minor_version, PY_MINOR_VERSION);
    SAME(l->is_free_threaded, FREE_THREADED);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 13
    DESCRIBED(is_free_threaded, free_threaded);
    DESCRIBED(runtime_interpreters, runtime_state.interpreters_head);
    DESCRIBED(interpreter_next, interpreter_state.next);
    DESCRIBED(interpreter_threads, interpreter_state.threads_head);
    FIELD(thread_frame, PyThreadState, current_frame);
#else
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
#if PY_MINOR_VERSION >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(thread_frame, PyThreadState, frame);
#endif
#if PY_MINOR_VERSION == 10
    FIELD(cframe_previous, CFrame, previous);
#endif
#if PY_MINOR_VERSION >= 10
    FIELD(thread_cframe, PyThreadState, cframe);
#endif
#endif
}

void check_frames(void)
{
#if PY_MINOR_VERSION >= 11
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_owner, _PyInterpreterFrame, owner);
    SAME(FRAME_OWNED_BY_GENERATOR, 1);
    SAME(FRAME_OWNED_BY_FRAME_OBJECT, 2);
#else
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#endif
#if PY_MINOR_VERSION >= 13
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if PY_MINOR_VERSION >= 14 && FREE_THREADED
    FIELD(frame_copy_index, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
    SAME(offsetof(_PyCodeArray, entries), 8);
#endif
}

void check_code(void)
{
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION >= 11
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
    FIELD(code_basic_size, PyCodeObject, co_code_adaptive);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
#else
    FIELD(code_name, PyCodeObject, co_name);
    SAME(l->code_basic_size, sizeof(PyCodeObject));
#endif
#if PY_MINOR_VERSION >= 10
    FIELD(code_lines, PyCodeObject, co_linetable);
#else
    FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
}

static inline unsigned state_of(PyASCIIObject string)
{
    unsigned state;
    memcpy(&state, &string.state, sizeof state);
    return state >> l->string_width_shift;
}

void check_objects(void)
{
    FIELD(object_type, PyObject, ob_type);
    FIELD(object_length, PyVarObject, ob_size);
    FIELD(object_length, PyASCIIObject, length);
    FIELD(type_basic_size, PyTypeObject, tp_basicsize);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_state, PyASCIIObject, state);
    SAME(l->ascii_data, sizeof(PyASCIIObject));
    SAME(l->unicode_data, sizeof(PyCompactUnicodeObject));
    SAME(state_of((PyASCIIObject){.state = {.kind = 4, .compact = 1}}), 4 | 8);
    SAME(state_of((PyASCIIObject){.state = {.kind = 1, .ascii = 1}}), 1 | 16);
}
