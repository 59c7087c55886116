/* The stand-alone head. */
#include "native.h"

#include <pthread.h>

typedef struct {
    ead_head *head;
    pthread_mutex_t busy; /* taken only without the GIL */
    size_t n_logits, vocab, hidden;
} shared_head;

static void destroy_head(void *object) {
    shared_head *h = object;
    ead_head_free(h->head);
    pthread_mutex_destroy(&h->busy);
    free(h);
}

static const handle_kind head_kind = {"eadem._head", destroy_head};

static int to_head(PyObject *capsule, void *head) {
    return (*(shared_head **)head = unwrap(&head_kind, capsule)) != NULL;
}

static bool holds(const Py_buffer *view, size_t rows, size_t columns, size_t item_bytes) {
    size_t bytes;
    return (!__builtin_mul_overflow(rows, columns, &bytes) &&
            !__builtin_mul_overflow(bytes, item_bytes, &bytes) && bytes == (size_t)view->len &&
            (uintptr_t)view->buf % item_bytes == 0) ||
           refuse("an array is misaligned, or does not hold %zu by %zu values", rows, columns);
}

static PyObject *make_head(const ead_head_options *o) {
    shared_head *h = calloc(1, sizeof *h);
    if (!h)
        return PyErr_NoMemory();
    *h = (shared_head){NULL, PTHREAD_MUTEX_INITIALIZER, o->n_logits, o->vocab ? o->vocab : o->n_logits,
                       o->hidden};
    ead_error err;
    ead_status status;
    WITHOUT_GIL(status = ead_head_create(o, &h->head, &err));
    if (status == EAD_OK)
        return wrap(&head_kind, h, NULL);
    destroy_head(h);
    return raise_status(status, &err);
}

static PyObject *head_create(PyObject *module, PyObject *args) {
    (void)module;
    ead_head_options o = ead_head_defaults();
    Py_buffer weights;
    if (!PyArg_ParseTuple(args, "O&O&O&ffO&O&O&O&y*", to_size, &o.n_logits, to_size, &o.hidden, to_size,
                          &o.vocab, &o.scale, &o.cap, to_size, &o.threads, to_isa, &o.isa, to_screen,
                          &o.screen, to_type, &o.type, &weights))
        return NULL;
    o.weights = o.hidden ? weights.buf : NULL;
    PyObject *result = holds(&weights, o.n_logits, o.hidden, float_bytes(o.type)) ? make_head(&o) : NULL;
    PyBuffer_Release(&weights);
    return result;
}

/* ---- Calls ---- */

typedef enum { FROM_LOGITS, FROM_HIDDEN, ADJUST } operation;

typedef struct {
    shared_head *head;
    operation operation;
    ead_type type;
    size_t n_rows, n_rules, n_top;
    Py_buffer input, ids, logprobs, top_ids, top_logprobs, logits;

    ead_settings **rules;
    ead_head_row *rows;
    ead_top *top;
} call;

static bool read_rule(call *c, size_t i, PyObject *text) {
    ead_settings base = ead_request_defaults().settings;
    base.rule = ead_rule_defaults();
    Py_ssize_t size;
    const char *json = PyUnicode_AsUTF8AndSize(text, &size);
    if (!json)
        return false;
    ead_error err;
    const ead_status status = ead_settings_parse(json, (size_t)size, &base, &c->rules[i], &err);
    return status == EAD_OK || raise_status(status, &err);
}

static bool read_row(call *c, size_t i, PyObject *entry) {
    static const char *const wants[] = {
        [EAD_WANT_NOTHING] = "nothing", [EAD_WANT_TOKEN] = "token",   [EAD_WANT_LOGPROB] = "logprob",
        [EAD_WANT_SCORE] = "score",     [EAD_WANT_LOGITS] = "logits", NULL};
    const shared_head *h = c->head;
    ead_head_row *row = &c->rows[i];
    PyObject *want_name;
    size_t rule;
    words ids, allowed, draft_probs;
    int drafted;
    if (!PyArg_ParseTuple(entry, "OO&IO&O&O&pO&i", &want_name, to_size, &rule, &row->choice, to_words, &ids,
                          to_size, &row->n_prompt, to_words, &allowed, &drafted, to_words, &draft_probs,
                          &row->target))
        return false;
    const int want = find_name("want", want_name, wants);
    if (want < 0)
        return false;
    if (rule >= c->n_rules || (allowed.data && allowed.count != (h->vocab + 31) / 32) ||
        (draft_probs.data && draft_probs.count != h->vocab))
        return refuse("row %zu lacks its rule, or a value for each token", i);
    row->want = (ead_want)want;
    row->rule = &c->rules[rule]->rule;
    row->ids = ids.data;
    row->n_ids = ids.count;
    row->allowed = allowed.data;
    row->drafted = drafted;
    row->draft_probs = draft_probs.data;
    row->n_top = c->n_top;
    row->top = c->top + i * c->n_top;
    row->logits = c->logits.len ? (float *)c->logits.buf + i * h->n_logits : NULL;
    return true;
}

static bool check_sizes(const call *c) {
    const shared_head *h = c->head;
    const size_t n = c->n_rows;
    if (c->n_top > EAD_MAX_TOP || (c->operation == ADJUST && c->input.readonly))
        return refuse("the top lists are too long, or the logits are read-only");
    return (c->operation == FROM_HIDDEN ? holds(&c->input, n, h->hidden, sizeof(float))
                                        : holds(&c->input, n, h->n_logits, float_bytes(c->type))) &&
           holds(&c->ids, n, 1, 4) && holds(&c->logprobs, n, 1, 4) && holds(&c->top_ids, n, c->n_top, 4) &&
           holds(&c->top_logprobs, n, c->n_top, 4) &&
           (!c->logits.len || holds(&c->logits, n, h->n_logits, 4));
}

static bool prepare(call *c, PyObject *rules, PyObject *rows) {
    c->n_rules = (size_t)PyTuple_Size(rules);
    c->n_rows = (size_t)PyTuple_Size(rows);
    if (!check_sizes(c))
        return false;
    c->rules = calloc(c->n_rules + 1, sizeof *c->rules);
    c->rows = calloc(c->n_rows + 1, sizeof *c->rows);
    c->top = calloc(c->n_rows * c->n_top + 1, sizeof *c->top);
    bool ok = c->rules && c->rows && c->top;
    if (!ok)
        PyErr_NoMemory();
    for (size_t i = 0; ok && i < c->n_rules; i++)
        ok = read_rule(c, i, PyTuple_GetItem(rules, (Py_ssize_t)i));
    for (size_t i = 0; ok && i < c->n_rows; i++)
        ok = read_row(c, i, PyTuple_GetItem(rows, (Py_ssize_t)i));
    for (size_t i = 0; ok && i < c->n_rows * c->n_top; i++)
        c->top[i].id = EAD_ID_NONE;
    return ok;
}

static ead_status run(const call *c, ead_error *err) {
    shared_head *h = c->head;
    ead_status status;
    pthread_mutex_lock(&h->busy);
    if (c->operation == FROM_HIDDEN)
        status = ead_head_from_hidden(h->head, c->input.buf, h->hidden, c->rows, c->n_rows, c->ids.buf,
                                      c->logprobs.buf, err);
    else if (c->operation == FROM_LOGITS)
        status = ead_head_from_logits(h->head, c->input.buf, c->type, h->n_logits, c->rows, c->n_rows,
                                      c->ids.buf, c->logprobs.buf, err);
    else
        status = ead_head_adjust(h->head, c->input.buf, c->type, h->n_logits, c->rows, c->n_rows, err);
    pthread_mutex_unlock(&h->busy);
    for (size_t i = 0; i < c->n_rows * c->n_top; i++) {
        ((int32_t *)c->top_ids.buf)[i] = c->top[i].id;
        ((float *)c->top_logprobs.buf)[i] = c->top[i].logprob;
    }
    return status;
}

static void release_call(call *c) {
    for (size_t i = 0; c->rules && i < c->n_rules; i++)
        ead_free(c->rules[i]);
    free(c->rules);
    free(c->rows);
    free(c->top);
    Py_buffer *views[] = {&c->input, &c->ids, &c->logprobs, &c->top_ids, &c->top_logprobs, &c->logits};
    for (size_t i = 0; i < sizeof views / sizeof *views; i++)
        PyBuffer_Release(views[i]);
}

static PyObject *head_run(PyObject *module, PyObject *args) {
    (void)module;
    static const char *const operations[] = {
        [FROM_LOGITS] = "from_logits", [FROM_HIDDEN] = "from_hidden", [ADJUST] = "adjust", NULL};
    call c = {0};
    PyObject *name, *rules, *rows;
    if (!PyArg_ParseTuple(args, "O&OO&y*O!O!O&w*w*w*w*w*", to_head, &c.head, &name, to_type, &c.type,
                          &c.input, &PyTuple_Type, &rules, &PyTuple_Type, &rows, to_size, &c.n_top, &c.ids,
                          &c.logprobs, &c.top_ids, &c.top_logprobs, &c.logits))
        return NULL;
    const int found = find_name("the operation", name, operations);
    c.operation = found < 0 ? FROM_LOGITS : (operation)found;
    PyObject *result = NULL;
    if (found >= 0 && prepare(&c, rules, rows)) {
        ead_error err;
        ead_status status;
        WITHOUT_GIL(status = run(&c, &err));
        result = status == EAD_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
    }
    release_call(&c);
    return result;
}

/* ---- Results ---- */

static PyObject *check_id(PyObject *module, PyObject *args) {
    (void)module;
    int id;
    if (!PyArg_ParseTuple(args, "i", &id))
        return NULL;
    ead_error err;
    const ead_status status = ead_id_status(id, &err);
    return status == EAD_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

static PyObject *verify_prefix(PyObject *module, PyObject *args) {
    (void)module;
    words draft, target, bonus;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_words, &draft, to_words, &target, to_words, &bonus))
        return NULL;
    const size_t n = bonus.count, k = n ? draft.count / n : 0;
    if (draft.count != n * k || target.count != n * k)
        return refuse("draft and target must have the same number of ids for each bonus");
    PyObject *out = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(4 * n * (k + 1)));
    if (out)
        ead_verify_prefix(draft.data, target.data, bonus.data, n, k, (int32_t *)PyByteArray_AsString(out));
    return out;
}

PyMethodDef head_functions[] = {
    {"head_create", head_create, METH_VARARGS, NULL},
    {"head_run", head_run, METH_VARARGS, NULL},
    {"check_id", check_id, METH_VARARGS, NULL},
    {"verify_prefix", verify_prefix, METH_VARARGS, NULL},
    {0},
};
