/* Rollouts' lines, their drafts, and records. */
#include "eadem/rollout.h"

#include "native.h"

static void destroy_line(void *line) {
    ead_line_free(line);
}

static void destroy_drafts(void *drafts) {
    ead_drafts_free(drafts);
}

static const handle_kind line_kind = {"eadem.line", destroy_line},
                         drafts_kind = {"eadem.drafts", destroy_drafts};

static int to_line(PyObject *capsule, void *line) {
    return (*(ead_line **)line = unwrap(&line_kind, capsule)) != NULL;
}

static int to_drafts(PyObject *capsule, void *drafts) {
    return capsule == Py_None || (*(ead_drafts **)drafts = unwrap(&drafts_kind, capsule)) != NULL;
}

static PyObject *make_drafts(PyObject *module, PyObject *records) {
    (void)module;
    ead_drafts *drafts;
    ead_error err;
    ead_status status = ead_drafts_create(&drafts, &err);
    for (Py_ssize_t i = 0; status == EAD_OK && i < PyTuple_Size(records); i++) {
        char *record;
        Py_ssize_t size;
        status = PyBytes_AsStringAndSize(PyTuple_GetItem(records, i), &record, &size) < 0
                     ? EAD_ERR_ARG
                     : ead_drafts_add(drafts, record, (size_t)size, &err);
    }
    if (status == EAD_OK && !PyErr_Occurred())
        return wrap(&drafts_kind, drafts, NULL);
    ead_drafts_free(drafts);
    return raise_status(status, &err);
}

static PyObject *settle(PyObject *module, PyObject *seed) {
    (void)module;
    ead_rollout rollout = ead_rollout_defaults();
    if (seed != Py_None && !PyArg_Parse(seed, "K", &rollout.seed))
        return NULL;
    ead_rollout_settle(&rollout);
    return Py_BuildValue("KLL", (unsigned long long)rollout.seed, (long long)rollout.time,
                         (long long)rollout.seeded_time);
}

static PyObject *list_unread(const ead_line_info *info) {
    PyObject *names = PyList_New((Py_ssize_t)info->n_unread);
    for (size_t i = 0; names && i < info->n_unread; i++) {
        PyObject *name = PyUnicode_FromStringAndSize(info->unread[i].data, (Py_ssize_t)info->unread[i].size);
        if (!name || PyList_SetItem(names, (Py_ssize_t)i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

static ead_status read_checked(ead_engine *engine, ead_rollout rollout, const char *settings, ead_text json,
                               uint64_t ordinal, ead_line **line, ead_error *err) {
    const ead_settings defaults = ead_rollout_defaults().request.settings;
    ead_settings *parsed;
    ead_status status = ead_settings_parse(settings, strlen(settings), &defaults, &parsed, err);
    if (status != EAD_OK)
        return status;
    rollout.request.settings = *parsed;
    status = ead_line_read(engine, &rollout, json.data, json.size, ordinal, line, err);
    ead_free(parsed); /* the line has settings of its own */
    if (status != EAD_OK)
        return status;
    const ead_line_info info = ead_line_get_info(*line);
    return ead_request_check(engine, &info.request, err);
}

static PyObject *read_line(PyObject *module, PyObject *args) {
    (void)module;
    ead_engine *engine;
    ead_rollout r = ead_rollout_defaults();
    ead_conversation *c = &r.conversation;
    given_request request;
    const char *json;
    Py_ssize_t size;
    unsigned long long ordinal;
    int chat, continues;
    if (!PyArg_ParseTuple(args, "O&(KLLzp)O&(y#KO&zzpL)", to_engine, &engine, &r.seed, &r.time,
                          &r.seeded_time, &r.prompt_field, &chat, to_drafts, &r.drafts, &json, &size,
                          &ordinal, to_request, &request, &c->variables, &c->reasoning_effort, &continues,
                          &c->time))
        return NULL;
    r.request = request.request;
    r.chat = chat;
    c->continue_final_message = continues;
    ead_line *line = NULL;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = read_checked(engine, r, request.settings, (ead_text){json, (size_t)size}, ordinal,
                                      &line, &err));
    if (status != EAD_OK) {
        ead_line_free(line);
        return raise_status(status, &err);
    }
    const ead_line_info info = ead_line_get_info(line);
    PyObject *unread = list_unread(&info);
    /* It borrows from the line's tuple, and needs neither the engine nor the drafts. */
    return Py_BuildValue("NIN", wrap(&line_kind, line, PyTuple_GetItem(args, 3)), info.request.n, unread);
}

static PyObject *submit_line(PyObject *module, PyObject *args) {
    (void)module;
    ead_engine *engine;
    ead_line *line;
    if (!PyArg_ParseTuple(args, "O&O&", to_engine, &engine, to_line, &line))
        return NULL;
    const ead_line_info info = ead_line_get_info(line);
    ead_reply *reply;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = ead_submit(engine, &info.request, &reply, &err));
    return status == EAD_OK ? wrap_reply(reply) : raise_status(status, &err);
}

static PyObject *record(PyObject *module, PyObject *args) {
    (void)module;
    ead_reply *reply;
    ead_line *line = NULL;
    size_t index;
    if (!PyArg_ParseTuple(args, "O&O&|O&", to_reply, &reply, to_size, &index, to_line, &line))
        return NULL;
    char *json;
    ead_error err;
    const ead_status status =
        line ? ead_line_record(line, reply, index, &json, &err) : ead_reply_record(reply, index, &json, &err);
    PyObject *result = status == EAD_OK ? PyUnicode_FromString(json) : raise_status(status, &err);
    ead_free(json);
    return result;
}

PyMethodDef rollout_functions[] = {
    {"make_drafts", make_drafts, METH_O, NULL},   {"settle", settle, METH_O, NULL},
    {"read_line", read_line, METH_VARARGS, NULL}, {"submit_line", submit_line, METH_VARARGS, NULL},
    {"record", record, METH_VARARGS, NULL},       {0},
};
