/* The module, its errors and its handles. */
#include "native.h"

#include <unistd.h>

/* ---- Errors ---- */

static PyObject *raise_named(const char *class_name, const char *message, const char *field) {
    PyObject *errors = PyImport_ImportModule("eadem._errors");
    PyObject *text = errors ? PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace") : NULL;
    PyObject *error = text ? PyObject_CallMethod(errors, class_name, "Os", text, field) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(text);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *raise_status(ead_status status, const ead_error *err) {
    static const char *const classes[] = {
        [EAD_ERR_ARG] = "ArgumentError",        [EAD_ERR_NOT_FOUND] = "NotFoundError",
        [EAD_ERR_FORMAT] = "FormatError",       [EAD_ERR_UNSUPPORTED] = "UnsupportedError",
        [EAD_ERR_IO] = "TransferError",         [EAD_ERR_NOMEM] = "OutOfMemoryError",
        [EAD_ERR_NUMERIC] = "NumericError",     [EAD_ERR_NO_TOKEN] = "NoTokenError",
        [EAD_ERR_CANCELLED] = "CancelledError", [EAD_ERR_MISMATCH] = "MismatchError",
        [EAD_ERR_TOO_LONG] = "TooLongError",
    };
    const char *name = status < sizeof classes / sizeof *classes ? classes[status] : NULL;
    return PyErr_Occurred() ? NULL : raise_named(name ? name : "Error", err->message, err->field);
}

PyObject *refuse(const char *format, ...) {
    ead_error err = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(err.message, sizeof err.message, format, args);
    va_end(args);
    return raise_status(EAD_ERR_ARG, &err);
}

/* ---- Handles ---- */

typedef struct {
    const handle_kind *kind;
    void *object;
    PyObject *needs;
    pid_t process;
} handle;

static void release(PyObject *capsule) {
    handle *h = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    if (h->process == getpid())
        WITHOUT_GIL(h->kind->destroy(h->object));
    Py_XDECREF(h->needs);
    free(h);
}

PyObject *wrap(const handle_kind *kind, void *object, PyObject *needs) {
    handle *h = malloc(sizeof *h);
    PyObject *capsule = h ? PyCapsule_New(h, kind->name, release) : PyErr_NoMemory();
    if (capsule) {
        *h = (handle){kind, object, Py_XNewRef(needs), getpid()};
    } else {
        free(h);
        kind->destroy(object);
    }
    return capsule;
}

void *unwrap(const handle_kind *kind, PyObject *capsule) {
    const handle *h = PyCapsule_GetPointer(capsule, kind->name);
    if (h && h->process != getpid())
        return raise_named("ClosedError",
                           "this was made before a fork, and its threads stayed in the parent; "
                           "make a new one in this process",
                           "");
    return h ? h->object : NULL;
}

/* ---- Arguments ---- */

int to_size(PyObject *number, void *size) {
    *(size_t *)size = PyLong_AsSize_t(number);
    return !PyErr_Occurred();
}

int find_name(const char *what, PyObject *name, const char *const *names) {
    char list[128] = "";
    for (int i = 0; names[i]; i++) {
        if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, names[i]) == 0)
            return i;
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s'%s'", i ? ", " : "", names[i]);
    }
    refuse("%s must be one of %s", what, list);
    return -1;
}

int to_isa(PyObject *name, void *isa) {
    static const char *const names[] = {[EAD_ISA_AUTO] = "auto",
                                        [EAD_ISA_SCALAR] = "scalar",
                                        [EAD_ISA_AVX2] = "avx2",
                                        [EAD_ISA_AVX512] = "avx512",
                                        [EAD_ISA_AVX512VNNI] = "avx512vnni",
                                        [EAD_ISA_NEON] = "neon",
                                        [EAD_ISA_AVXVNNI] = "avxvnni",
                                        [EAD_ISA_I8MM] = "i8mm",
                                        NULL};
    const int found = find_name("isa", name, names);
    *(ead_isa *)isa = found < 0 ? EAD_ISA_AUTO : (ead_isa)found;
    return found >= 0;
}

int to_screen(PyObject *name, void *screen) {
    static const char *const names[] = {
        [EAD_SCREEN_AUTO] = "auto", [EAD_SCREEN_ON] = "on", [EAD_SCREEN_OFF] = "off", NULL};
    const int found = find_name("screen", name, names);
    *(ead_screen *)screen = found < 0 ? EAD_SCREEN_AUTO : (ead_screen)found;
    return found >= 0;
}

int to_type(PyObject *name, void *type) {
    const int found = find_name("the type", name, (const char *[]){"float32", "float16", "bfloat16", NULL});
    *(ead_type *)type = found == 0 ? EAD_F32 : found == 1 ? EAD_F16 : EAD_BF16;
    return found >= 0;
}

int to_words(PyObject *bytes, void *out) {
    char *data = NULL;
    Py_ssize_t size = 0;
    if (bytes != Py_None && PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
        return 0;
    *(words *)out = (words){data, (size_t)size / 4};
    return 1;
}

bool report_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    const PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && user != Py_None)
        Py_XDECREF(
            PyObject_CallFunction(user, "sKK", what, (unsigned long long)done, (unsigned long long)total));
    const bool go_on = !PyErr_Occurred();
    PyGILState_Release(state);
    return go_on;
}

/* ---- The module ---- */

static int add_setting_names(PyObject *module) {
    PyObject *names = PyList_New(0);
    int code = names ? PyModule_AddObjectRef(module, "SETTINGS", names) : -1;
    for (size_t i = 0; code == 0 && ead_setting_name(i); i++) {
        PyObject *name = PyUnicode_FromString(ead_setting_name(i));
        code = name ? PyList_Append(names, name) : -1;
        Py_XDECREF(name);
    }
    Py_XDECREF(names);
    return code;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "eadem._native"};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddFunctions(module, model_functions) || PyModule_AddFunctions(module, engine_functions) ||
         PyModule_AddFunctions(module, rollout_functions) || PyModule_AddFunctions(module, head_functions) ||
         add_setting_names(module) || PyModule_AddStringConstant(module, "VERSION", EAD_VERSION) ||
         PyModule_AddIntConstant(module, "MAX_TOP", EAD_MAX_TOP)))
        Py_CLEAR(module);
    return module;
}
