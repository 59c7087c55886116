/* eadem._native: the library's calls, with the GIL released. eadem/_native.pyi lists them.
 *
 * The package above checks arguments so as to give good messages. This layer checks what memory safety
 * needs, whatever it is given. */
#ifndef EAD_PYTHON_NATIVE_H
#define EAD_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "eadem/eadem.h"

#define WITHOUT_GIL(statement)                             \
    do {                                                   \
        PyThreadState *saved_thread = PyEval_SaveThread(); \
        statement;                                         \
        PyEval_RestoreThread(saved_thread);                \
    } while (0)

/* Raises the exception of a status, unless a callback has raised one already. Returns NULL. */
PyObject *raise_status(ead_status status, const ead_error *err);

/* Raises ArgumentError. Returns NULL. */
PyObject *refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- Handles ----
 *
 * A handle is a capsule, and its last reference frees its object. A running call holds a reference, so no
 * thread can free what another is using. In a forked child the library's threads are gone and its locks may
 * be held, so there an inherited handle can be neither used nor freed. */

typedef struct {
    const char *name;
    void (*destroy)(void *object); /* runs without the GIL */
} handle_kind;

/* Takes `object`, also on failure. `needs` lives until the object is destroyed, and may be NULL. */
PyObject *wrap(const handle_kind *kind, void *object, PyObject *needs);

/* NULL after an error. */
void *unwrap(const handle_kind *kind, PyObject *capsule);

/* ---- Converters for "O&", which return 0 after an error ---- */

int to_model(PyObject *capsule, void *model); /* ead_model * */
int to_size(PyObject *number, void *size);    /* size_t */
int to_isa(PyObject *name, void *isa);        /* ead_isa */
int to_screen(PyObject *name, void *screen);  /* ead_screen */
int to_type(PyObject *name, void *type);      /* ead_type, one of the floats */

/* Items of four bytes, in a bytes object that the caller keeps. None gives NULL. */
typedef struct {
    const void *data;
    size_t count;
} words;

int to_words(PyObject *bytes, void *out);

static inline size_t float_bytes(ead_type type) {
    return type == EAD_F32 ? 4 : 2;
}

/* The place of `name` in a list that ends with NULL, or -1 after an error. */
int find_name(const char *what, PyObject *name, const char *const *names);

/* An ead_progress_fn whose `user` is a callable or None. An exception, such as Ctrl-C's, stops the work. */
bool report_progress(void *user, const char *what, uint64_t done, uint64_t total);

/* ---- engine.c ---- */

typedef struct {
    ead_request request;  /* which borrows from the tuple that it was read from */
    const char *settings; /* as JSON */
} given_request;

int to_engine(PyObject *capsule, void *engine); /* ead_engine * */
int to_reply(PyObject *capsule, void *reply);   /* ead_reply * */
int to_request(PyObject *tuple, void *request); /* given_request */
PyObject *wrap_reply(ead_reply *reply);

extern PyMethodDef model_functions[], engine_functions[], rollout_functions[], head_functions[];

#endif
