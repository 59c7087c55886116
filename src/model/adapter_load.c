/* Finds a PEFT adapter's tensors for a program's linears, and rounds them into panels. */
#include <math.h>

#include "base/hash.h"
#include "base/system.h"
#include "model/adapter_load.h"
#include "model/bind.h"
#include "model/fingerprint.h"

#define PEFT_ROOT "base_model.model."

enum { FACTS = 3 };
enum {
    LARGEST_EXPONENT = 15
}; /* a matrix is scaled to just below 2^15, so that F16 keeps its small values */

typedef struct {
    const ead_linear *linear;
    const ead_tensor *down, *up; /* NULL where it is not adapted */
} lora_tensors;

typedef struct {
    const ead_program *program;
    const json_t *config;
    const ead_checkpoint *checkpoint;
    ead_adapter *adapter;
    ead_kernels kernels;
    lora_tensors *found; /* by the index of the linear */
    uint64_t *facts;     /* likewise, FACTS for each: what the fingerprint hashes */
    bool *used;          /* for each tensor */
} adapter_loader;

static size_t count_halves(const ead_thin_matrix *m) {
    return ead_round_up(m->rows, EAD_PANEL) * m->cols;
}

/* ---- Finding ---- */

static const ead_tensor *find(const adapter_loader *l, const char *root, const char *module, char half) {
    char name[2 * EAD_MAX_NAME];
    snprintf(name, sizeof name, PEFT_ROOT "%s%s.lora_%c.weight", root, module, half);
    const ead_tensor *tensor = ead_tensor_find(&l->checkpoint->tensors, name);
    if (tensor)
        l->used[tensor - l->checkpoint->tensors.items] = true;
    return tensor;
}

static ead_status check_tensor(const ead_tensor *t, size_t rows, size_t cols, ead_error *err) {
    if (t->foreign_type[0] || !ead_type_is_float(t->type))
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "tensor '%s' is not F32, F16 or BF16", t->name);
    if (t->n_dims != 2 || t->shape[1] != rows || t->shape[0] != cols)
        return ead_fail(
            err, EAD_ERR_FORMAT,
            "tensor '%s' is %s%zu x %zu, but the model needs %zu x %zu; was it trained on another model?",
            t->name, t->n_dims > 2 ? "... x " : "", (size_t)t->shape[1], (size_t)t->shape[0], rows, cols);
    return EAD_OK;
}

static ead_status find_pair(adapter_loader *l, const ead_linear *linear, ead_error *err) {
    const ead_module *module = &linear->module;
    lora_tensors *pair = &l->found[linear->index];
    pair->linear = linear;
    for (const char *const *root = ead_folder_roots; *root && !pair->down && !pair->up; root++) {
        pair->down = find(l, *root, module->name, 'A');
        pair->up = find(l, *root, module->name, 'B');
    }
    if (!pair->down && !pair->up)
        return EAD_OK;
    if (!pair->down || !pair->up)
        return ead_fail(err, EAD_ERR_FORMAT, "%s lacks its lora_%c", module->name, pair->down ? 'B' : 'A');
    const size_t rank = pair->down->shape[1];
    if (rank == 0 || rank > EAD_MAX_RANK)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "%s has the rank %zu; it must be from 1 to %d",
                        module->name, rank, EAD_MAX_RANK);
    EAD_TRY(check_tensor(pair->down, rank, linear->matrix.cols, err));
    EAD_TRY(check_tensor(pair->up, module->rows, rank, err));
    ead_lora *lora = &l->adapter->loras[linear->index];
    lora->down = (ead_thin_matrix){.rows = rank, .cols = linear->matrix.cols};
    lora->up = (ead_thin_matrix){.rows = linear->matrix.rows, .cols = rank};
    l->adapter->region_size += (count_halves(&lora->down) + count_halves(&lora->up)) * sizeof(uint16_t);
    l->adapter->info.rank = ead_max(l->adapter->info.rank, rank);
    return EAD_OK;
}

static ead_status refuse_unused(const adapter_loader *l, ead_error *err) {
    const ead_tensor_list *tensors = &l->checkpoint->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].name;
        const size_t root = ead_str_starts(ead_str_of(name), PEFT_ROOT) ? strlen(PEFT_ROOT) : 0;
        if (!l->used[i] && !ead_is_spare_tensor(ead_str_of(name + root)))
            return ead_fail(
                err, EAD_ERR_UNSUPPORTED,
                "tensor '%s' adapts no projection that takes an adapter; if it is for the embedding, "
                "the head, an expert or latent attention, merge the adapter into the model instead",
                name);
    }
    return l->adapter->region_size ? EAD_OK
                                   : ead_fail(err, EAD_ERR_FORMAT, "it adapts nothing of this model");
}

static ead_status find_all(adapter_loader *l, ead_error *err) {
    const ead_program *program = l->program;
    for (const ead_op *op = program->written; op < program->written + program->n_written; op++)
        for (size_t part = 0; op->kind == EAD_OP_PROJECT && part < op->project.n_parts; part++)
            EAD_TRY(find_pair(l, &op->project.parts[part], err));
    return refuse_unused(l, err);
}

/* ---- Rounding ---- */

/* Where a folder has the row or the column that the model has at this index. */
static size_t untile(const ead_tiling *t, bool of_inputs, size_t index) {
    if (t->n_key == 0 || t->of_inputs != of_inputs || index < t->first)
        return index;
    const size_t head = (index - t->first) / t->width, within = (index - t->first) % t->width;
    return t->first + (head % t->n_key * (t->n_value / t->n_key) + head / t->n_key) * t->width + within;
}

typedef struct {
    const ead_tensor *tensor;
    size_t first_row;
    ead_tiling tiling;
    ead_thin_matrix *matrix;

    void *stored;
    float *values, *row;
    uint16_t *halves;
    int exponent; /* a value is its half times 2 to this */
    uint64_t hash;
} rounding;

static ead_status read_values(const adapter_loader *l, rounding *r, ead_error *err) {
    const ead_tensor *t = r->tensor;
    const size_t count = t->shape[0] * t->shape[1];
    EAD_TRY(ead_checkpoint_read(l->checkpoint, t, 0, r->stored, ead_type_bytes(t->type, count), err));
    l->kernels.widen(r->values, t->type, r->stored, count);
    float largest = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(r->values[i]))
            return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' holds a NaN or an infinity", t->name);
        largest = fmaxf(largest, fabsf(r->values[i]));
    }
    frexpf(largest, &r->exponent);
    r->exponent -= LARGEST_EXPONENT;
    return EAD_OK;
}

static void fill_panels(const adapter_loader *l, rounding *r) {
    const ead_thin_matrix *m = r->matrix;
    const double factor = ldexp(1, -r->exponent);
    for (size_t i = 0; i < m->rows; i++) {
        const float *source = r->values + (r->first_row + untile(&r->tiling, false, i)) * m->cols;
        for (size_t j = 0; j < m->cols; j++)
            r->row[j] = (float)(factor * source[untile(&r->tiling, true, j)]);
        l->kernels.narrow(r->halves + i * m->cols, r->row, m->cols);
    }
    r->hash = XXH3_64bits(r->halves, m->rows * m->cols * sizeof *r->halves);
    for (size_t i = 0; i < m->rows; i++)
        for (size_t j = 0; j < m->cols; j++)
            m->panels[(i / EAD_PANEL * m->cols + j) * EAD_PANEL + i % EAD_PANEL] = r->halves[i * m->cols + j];
}

static ead_status round_matrix(const adapter_loader *l, rounding *r, ead_error *err) {
    const size_t count = r->tensor->shape[0] * r->tensor->shape[1];
    r->stored = malloc(ead_type_bytes(r->tensor->type, count));
    r->values = malloc(count * sizeof *r->values);
    r->row = malloc(r->matrix->cols * sizeof *r->row);
    r->halves = malloc(count * sizeof *r->halves);
    const ead_status status =
        r->stored && r->values && r->row && r->halves ? read_values(l, r, err) : ead_fail_nomem(err);
    if (status == EAD_OK)
        fill_panels(l, r);
    free(r->stored);
    free(r->values);
    free(r->row);
    free(r->halves);
    return status;
}

static ead_status load_pair(const adapter_loader *l, const lora_tensors *pair, uint64_t facts[FACTS],
                            ead_error *err) {
    const ead_module *module = &pair->linear->module;
    ead_lora *lora = &l->adapter->loras[pair->linear->index];
    rounding down = {.tensor = pair->down, .matrix = &lora->down};
    rounding up = {.tensor = pair->up, .first_row = module->first_row, .matrix = &lora->up};
    (module->tiling.of_inputs ? &down : &up)->tiling = module->tiling;
    EAD_TRY(round_matrix(l, &down, err));
    EAD_TRY(round_matrix(l, &up, err));

    const char *name = pair->down->name + strlen(PEFT_ROOT);
    char whole[EAD_MAX_NAME];
    snprintf(whole, sizeof whole, "%.*s", (int)(strlen(name) - strlen(".lora_A.weight")), name);
    double scaling;
    EAD_TRY(ead_lora_scaling(l->config, whole, lora->down.rows, &scaling, err));
    lora->scale = (float)ldexp(scaling, down.exponent + up.exponent);
    uint32_t scale_bits;
    memcpy(&scale_bits, &lora->scale, sizeof scale_bits);
    facts[0] = down.hash;
    facts[1] = up.hash;
    facts[2] = scale_bits;
    return EAD_OK;
}

static ead_status load_all(adapter_loader *l, ead_error *err) {
    ead_adapter *adapter = l->adapter;
    EAD_TRY(ead_lora_config_check(l->config, err));
    EAD_TRY(ead_kernels_init(&l->kernels, EAD_ISA_AUTO, err));
    EAD_TRY(find_all(l, err));
    adapter->region =
        adapter->region_size <= ead_available_memory() ? ead_region_map(adapter->region_size) : NULL;
    if (!adapter->region)
        return ead_fail(err, EAD_ERR_NOMEM, "out of memory: the adapter needs %.0f MB",
                        1e-6 * (double)adapter->region_size);
    uint16_t *unused = adapter->region;
    for (size_t i = 0; i < l->program->n_linears; i++) {
        if (!l->found[i].down)
            continue;
        ead_lora *lora = &adapter->loras[i];
        lora->down.panels = unused;
        lora->up.panels = lora->down.panels + count_halves(&lora->down);
        unused = lora->up.panels + count_halves(&lora->up);
        EAD_TRY(load_pair(l, &l->found[i], l->facts + i * FACTS, err));
    }
    const XXH128_hash_t digest = XXH3_128bits(l->facts, l->program->n_linears * FACTS * sizeof *l->facts);
    adapter->hash[0] = digest.low64;
    adapter->hash[1] = digest.high64;
    ead_fingerprint_write(adapter->info.fingerprint, digest);
    adapter->info.bytes = adapter->region_size;
    return ead_checkpoint_check_unchanged(l->checkpoint, err);
}

ead_status ead_adapter_load(const ead_program *program, const json_t *config,
                            const ead_checkpoint *checkpoint, ead_adapter *adapter, ead_error *err) {
    adapter_loader l = {.program = program, .config = config, .checkpoint = checkpoint, .adapter = adapter};
    adapter->loras = calloc(program->n_linears, sizeof *adapter->loras);
    l.found = calloc(program->n_linears, sizeof *l.found);
    l.facts = calloc(program->n_linears * FACTS, sizeof *l.facts);
    l.used = calloc(checkpoint->tensors.count + 1, sizeof *l.used);
    const ead_status status =
        adapter->loras && l.found && l.facts && l.used ? load_all(&l, err) : ead_fail_nomem(err);
    free(l.found);
    free(l.facts);
    free(l.used);
    return status;
}
