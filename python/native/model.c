/* Models: loading, text, and new weights. */
#include "native.h"

#include "eadem/weights.h"

static void destroy_model(void *model) {
    ead_model_free(model);
}

static const handle_kind model_kind = {"eadem.model", destroy_model};

int to_model(PyObject *capsule, void *model) {
    return (*(ead_model **)model = unwrap(&model_kind, capsule)) != NULL;
}

static const char *const poolings[] = {[EAD_POOL_UNSET] = "auto",
                                       [EAD_POOL_MEAN] = "mean",
                                       [EAD_POOL_FIRST] = "cls",
                                       [EAD_POOL_LAST] = "last",
                                       NULL};

static PyObject *load(PyObject *module, PyObject *args) {
    (void)module;
    static const char *const quants[] = {
        [EAD_QUANT_NONE] = "none", [EAD_QUANT_Q8_0] = "q8_0", [EAD_QUANT_Q4_0] = "q4_0", NULL};
    static const char *const caches[] = {[EAD_KV_F16] = "f16", [EAD_KV_Q8] = "q8", NULL};
    ead_model_options options = ead_model_defaults();
    const char *name;
    size_t expert_bytes = 0;
    PyObject *quant_name, *kv_name, *pooling_name, *mtp, *progress;
    if (!PyArg_ParseTuple(args, "yOOOO&O&zOO", &name, &quant_name, &kv_name, &pooling_name, to_size,
                          &options.threads, to_size, &expert_bytes, &options.chat_template, &mtp,
                          &progress) ||
        (mtp != Py_None && !PyArg_Parse(mtp, "y", &options.mtp)))
        return NULL;
    const int quant = find_name("quant", quant_name, quants);
    const int kv = quant < 0 ? -1 : find_name("kv", kv_name, caches);
    const int pooling = kv < 0 ? -1 : find_name("pooling", pooling_name, poolings);
    if (pooling < 0)
        return NULL;
    options.pooling = (ead_pooling)pooling;
    options.quant = (ead_quant)quant;
    options.kv = (ead_kv)kv;
    options.expert_bytes = expert_bytes;
    options.progress = report_progress;
    options.progress_user = progress;
    ead_model *model;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = ead_model_load(name, &options, &model, &err));
    if (status == EAD_OK && !PyErr_Occurred())
        return wrap(&model_kind, model, NULL);
    ead_model_free(model);
    return raise_status(status, &err);
}

static PyObject *list_of(const int32_t *ids, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *id = PyLong_FromLong(ids[i]);
        if (!id || PyList_SetItem(list, (Py_ssize_t)i, id) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *model_info(PyObject *module, PyObject *capsule) {
    (void)module;
    ead_model *model;
    if (!to_model(capsule, &model))
        return NULL;
    const ead_model_info info = ead_model_get_info(model), *m = &info;
    const ead_rule *r = &m->recommended;
    return Py_BuildValue(
        "{sN ss ss ss sK sK sK sn sN sz sz sK s{sd sI sd sd sd}}", "path", PyUnicode_DecodeFSDefault(m->path),
        "architecture", m->architecture, "fingerprint", m->fingerprint, "weight_types", m->weight_types,
        "parameters", (unsigned long long)m->parameters, "weight_bytes", (unsigned long long)m->weight_bytes,
        "resident_bytes", (unsigned long long)m->resident_bytes, "vocab", (Py_ssize_t)m->vocab, "end_ids",
        list_of(m->end_ids, m->n_end_ids), "chat_template", m->chat_template, "pooling",
        m->pooling ? poolings[m->pooling] : NULL, "dimensions", (unsigned long long)m->dimensions,
        "recommended", "temperature", ead_short_double(r->temperature), "top_k", r->top_k, "top_p",
        ead_short_double(r->top_p), "min_p", ead_short_double(r->min_p), "repetition_penalty",
        ead_short_double(r->repetition_penalty));
}

/* ---- Text ---- */

static PyObject *take_tokens(ead_status status, const ead_tokens *tokens, const ead_error *err) {
    PyObject *list = status == EAD_OK ? list_of(tokens->ids, tokens->count) : raise_status(status, err);
    ead_free(tokens->ids);
    return list;
}

static PyObject *tokenize(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    const char *text;
    Py_ssize_t size;
    int add_special_tokens;
    if (!PyArg_ParseTuple(args, "O&y#p", to_model, &model, &text, &size, &add_special_tokens))
        return NULL;
    ead_tokens tokens;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = ead_tokenize(model, text, (size_t)size, add_special_tokens, &tokens, &err));
    return take_tokens(status, &tokens, &err);
}

static PyObject *tokenize_chat(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    ead_conversation c = {0};
    int continues;
    long long seconds;
    const char *settings;
    int last = -1; /* of the reply that the messages follow, if they are not the whole conversation */
    if (!PyArg_ParseTuple(args, "O&szzzpLs|i", to_model, &model, &c.messages, &c.tools, &c.variables,
                          &c.reasoning_effort, &continues, &seconds, &settings, &last))
        return NULL;
    c.continue_final_message = continues;
    c.time = seconds;
    ead_error err;
    ead_status status = ead_settings_parse(settings, strlen(settings), NULL, &c.settings, &err);
    if (status != EAD_OK)
        return raise_status(status, &err);
    const size_t given = c.settings->constraint.thinking_budget;
    ead_tokens tokens;
    WITHOUT_GIL(status = last < 0 ? ead_tokenize_chat(model, &c, &tokens, &err)
                                  : ead_tokenize_next_turn(model, &c, last, &tokens, &err));
    const size_t budget = c.settings->constraint.thinking_budget;
    ead_free(c.settings);
    PyObject *ids = take_tokens(status, &tokens, &err);
    return budget == given ? Py_BuildValue("NO", ids, Py_None) : Py_BuildValue("Nn", ids, (Py_ssize_t)budget);
}

static PyObject *tokenize_document(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    ead_document d = {0};
    Py_ssize_t size, query_size;
    if (!PyArg_ParseTuple(args, "O&y#z#zO&", to_model, &model, &d.text.data, &size, &d.query.data,
                          &query_size, &d.prompt_name, to_size, &d.most_tokens))
        return NULL;
    d.text.size = (size_t)size;
    d.query.size = (size_t)query_size;
    ead_tokens tokens;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = ead_tokenize_document(model, &d, &tokens, &err));
    return take_tokens(status, &tokens, &err);
}

static PyObject *detokenize(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    words ids;
    if (!PyArg_ParseTuple(args, "O&O&", to_model, &model, to_words, &ids))
        return NULL;
    char *text;
    size_t size;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = ead_detokenize(model, ids.data, ids.count, &text, &size, &err));
    PyObject *result =
        status == EAD_OK ? PyUnicode_FromStringAndSize(text, (Py_ssize_t)size) : raise_status(status, &err);
    ead_free(text);
    return result;
}

/* ---- Weights ---- */

/* Reads (name, type, shape, data). `view` must be released even after a failure. */
static bool read_tensor(PyObject *entry, ead_named_tensor *t, Py_buffer *view) {
    PyObject *shape;
    if (!PyArg_ParseTuple(entry, "sO&O!y*", &t->name, to_type, &t->type, &PyTuple_Type, &shape, view))
        return false;
    t->data = view->buf;
    t->n_dims = (size_t)PyTuple_Size(shape);
    if (t->n_dims > sizeof t->shape / sizeof *t->shape)
        return refuse("the tensor '%s' has %zu dimensions, which no weight has", t->name, t->n_dims);
    size_t bytes = float_bytes(t->type);
    bool overflow = false;
    for (size_t i = 0; i < t->n_dims; i++) {
        if (!to_size(PyTuple_GetItem(shape, (Py_ssize_t)i), &t->shape[i]))
            return false;
        overflow |= __builtin_mul_overflow(bytes, t->shape[i], &bytes);
    }
    return (!overflow && bytes == (size_t)view->len) ||
           refuse("the data of '%s' does not have the size of its shape", t->name);
}

static PyObject *update(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    PyObject *entries;
    const char *adapter = NULL, *config = NULL;
    if (!PyArg_ParseTuple(args, "O&O!|ss", to_model, &model, &PyTuple_Type, &entries, &adapter, &config))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(entries);
    ead_named_tensor *tensors = calloc(count + 1, sizeof *tensors);
    Py_buffer *views = calloc(count + 1, sizeof *views);
    bool ok = tensors && views;
    if (!ok)
        PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++)
        ok = read_tensor(PyTuple_GetItem(entries, (Py_ssize_t)i), &tensors[i], &views[i]);
    ead_error err;
    ead_status status = EAD_ERR_ARG;
    if (ok)
        WITHOUT_GIL(status = adapter ? ead_model_add_adapter(model, adapter, config, tensors, count, &err)
                                     : ead_model_update(model, tensors, count, &err));
    for (size_t i = 0; views && i < count; i++)
        PyBuffer_Release(&views[i]);
    free(views);
    free(tensors);
    return !ok ? NULL : status == EAD_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

static PyObject *update_from_path(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    const char *path;
    const char *adapter = NULL;
    if (!PyArg_ParseTuple(args, "O&y|s", to_model, &model, &path, &adapter))
        return NULL;
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = adapter ? ead_model_add_adapter_from_path(model, adapter, path, report_progress,
                                                                   Py_None, &err)
                                 : ead_model_update_from_path(model, path, &err));
    return status == EAD_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

static PyObject *remove_adapter(PyObject *module, PyObject *args) {
    (void)module;
    ead_model *model;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_model, &model, &name))
        return NULL;
    ead_error err;
    const ead_status status = ead_model_remove_adapter(model, name, &err);
    return status == EAD_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

static PyObject *list_adapters(PyObject *module, PyObject *capsule) {
    (void)module;
    ead_model *model;
    PyObject *all = to_model(capsule, &model) ? PyDict_New() : NULL;
    ead_adapter_info adapter;
    for (size_t i = 0; all && ead_model_get_adapter(model, i, &adapter); i++) {
        PyObject *fingerprint = PyUnicode_FromString(adapter.fingerprint);
        if (!fingerprint || PyDict_SetItemString(all, adapter.name, fingerprint) < 0)
            Py_CLEAR(all);
        Py_XDECREF(fingerprint);
    }
    return all;
}

PyMethodDef model_functions[] = {
    {"load", load, METH_VARARGS, NULL},
    {"model_info", model_info, METH_O, NULL},
    {"tokenize", tokenize, METH_VARARGS, NULL},
    {"tokenize_chat", tokenize_chat, METH_VARARGS, NULL},
    {"tokenize_document", tokenize_document, METH_VARARGS, NULL},
    {"detokenize", detokenize, METH_VARARGS, NULL},
    {"update", update, METH_VARARGS, NULL},
    {"update_from_path", update_from_path, METH_VARARGS, NULL},
    {"remove_adapter", remove_adapter, METH_VARARGS, NULL},
    {"list_adapters", list_adapters, METH_O, NULL},
    {0},
};
