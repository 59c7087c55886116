/* A step on a device: write its table, queue its launches, and read back what was asked for.
 *
 * Tokens, positions and pages are in the table and not in any launch, so steps of one shape have the same
 * launches, and CUDA runs them as one graph. */
#include "executor/device/executor.h"

enum {
    BUSY_THREADS = 1 << 17, /* about what keeps a large GPU's memory busy */
    BUSY_GROUPS = BUSY_THREADS / EAD_TILE,
    MOST_WAYS = EAD_GROUP / EAD_PANEL
};

/* The queries of some rows. */
typedef struct {
    ead_device_ptr tiles;
    size_t n_tiles, n_rows;
} query_list;

typedef struct {
    ead_device_executor *x;
    const ead_plan *plan;
    size_t n_rows; /* still in play: all at first, and only the wanted ones once an operation narrows */
    ead_device_ptr rows[EAD_MOST_ACTIVATIONS];
    bool handed; /* the last operation left its result ready for a product */
    query_list all, wanted;
    ead_device_ptr wanted_rows;
    size_t longest; /* the most pages that a row sees */
} step;

static const ead_device_ptr none = {0};

/* ---- The table: rows; query tiles of all of them, and of the wanted ones; which those are; pages ---- */

static size_t query_group(const ead_device_executor *x) {
    return x->heads.n_query / x->heads.n_key;
}

/* A run's list has this many slots for each page. */
static size_t kinds_listed(const ead_device_executor *x) {
    return x->base.outline->window ? EAD_PAGE_KINDS : 1;
}

/* Returns the end of the list. */
static uint32_t *list_slots(const ead_device_executor *x, const ead_run *run, size_t n_pages,
                            uint32_t *list) {
    const size_t n_kinds = kinds_listed(x);
    for (ead_state_kind kind = 0; kind < n_kinds; kind++)
        for (size_t i = ead_first_page(x->base.outline, kind, run->position); i < n_pages; i++)
            list[i * n_kinds + kind] = run->slots[kind][i];
    return list + n_pages * n_kinds;
}

size_t ead_device_table_bytes(const ead_device_executor *x) {
    const size_t tiles = ead_div_up(query_group(x), EAD_QUERY_TILE);
    const size_t pages = ead_most_pages(x->base.outline, x->base.capacity);
    return x->base.max_rows *
               (sizeof(ead_device_row) + 2 * tiles * sizeof(ead_query_tile) + sizeof(uint32_t)) +
           x->max_runs * pages * kinds_listed(x) * sizeof(uint32_t);
}

static ead_query_tile *add_tiles(ead_query_tile *next, ead_query_tile run, size_t n_queries) {
    for (; run.first < n_queries; run.first += EAD_QUERY_TILE) {
        run.count = (uint32_t)ead_min(EAD_QUERY_TILE, n_queries - run.first);
        *next++ = run;
    }
    return next;
}

static ead_device_ptr in_table(const step *s, const void *staged) {
    return ead_device_at(s->x->table, (size_t)((const char *)staged - (char *)s->x->scratch.staging));
}

static void write_table(step *s) {
    const ead_plan *plan = s->plan;
    const size_t group = query_group(s->x);
    for (const ead_run *run = plan->runs; run < plan->runs + plan->n_runs; run++) {
        s->all.n_tiles += ead_div_up(run->n_rows * group, EAD_QUERY_TILE);
        s->wanted.n_tiles += ead_div_up(run->n_wanted * group, EAD_QUERY_TILE);
    }
    ead_device_row *rows = s->x->scratch.staging;
    ead_query_tile *all = (ead_query_tile *)(rows + plan->n_rows), *wanted = all + s->all.n_tiles;
    uint32_t *wanted_rows = (uint32_t *)(wanted + s->wanted.n_tiles), *pages = wanted_rows + plan->n_wants;
    s->all.tiles = in_table(s, all);
    s->wanted.tiles = in_table(s, wanted);
    s->wanted_rows = in_table(s, wanted_rows);

    for (const ead_run *run = plan->runs; run < plan->runs + plan->n_runs; run++) {
        const uint32_t at = (uint32_t)(pages - (uint32_t *)rows), position = (uint32_t)run->position;
        const uint32_t first = (uint32_t)s->all.n_rows, skipped = (uint32_t)(run->n_rows - run->n_wanted);
        all = add_tiles(all, (ead_query_tile){first, first, position, .pages = at}, run->n_rows * group);
        wanted = add_tiles(
            wanted,
            (ead_query_tile){first + skipped, (uint32_t)s->wanted.n_rows, position + skipped, .pages = at},
            run->n_wanted * group);
        for (uint32_t i = 0; i < run->n_rows; i++) {
            rows[s->all.n_rows++] = (ead_device_row){
                .token = run->tokens ? run->tokens[i] : 0,
                .position = position + i,
                .pages = at,
                .long_context = run->long_context,
            };
            if (i >= skipped)
                wanted_rows[s->wanted.n_rows++] = first + i;
        }
        const size_t n_pages = ead_div_up(run->position + run->n_rows, EAD_PAGE);
        pages = list_slots(s->x, run, n_pages, pages);
        s->longest = ead_max(s->longest, n_pages);
    }
    const size_t size = (size_t)((char *)pages - (char *)rows);
    assert(size <= s->x->table_bytes);
    ead_device_write(s->x->device, s->x->table, rows, size);
}

static void *staged_results(const step *s) {
    return (char *)s->x->scratch.staging + s->x->table_bytes;
}

/* ---- Operations ---- */

static void embed(step *s, const ead_op *op, const ead_device_op *own) {
    const ead_embed_op *e = &op->embed;
    const ead_embed_args args = {
        .width = (uint32_t)e->tokens->cols,
        .token_type = e->tokens->type,
        .position_type = e->positions ? e->positions->type : 0,
        .scale = op->scale,
    };
    EAD_LAUNCH(s->x->device, embed, s->n_rows, args, s->x->table, own->matrices[0], own->matrices[1],
               s->rows[op->out]);
}

/* The arguments of `prepare` that only copy an activation. */
static ead_prepare_args copying(const step *s, size_t activation) {
    return (ead_prepare_args){
        .width = (uint32_t)s->x->set->program.widths[activation],
        .in_type = EAD_F32,
        .in_stride = (uint32_t)s->x->strides[activation],
        .scale = 1,
    };
}

/* Those that apply an operation's norm to its input. */
static ead_prepare_args normalising(const step *s, const ead_op *op) {
    ead_prepare_args args = copying(s, op->in);
    args.center = op->norm && op->norm->center;
    args.epsilon = op->norm ? op->norm->epsilon : 0;
    return args;
}

static void copy(step *s, const ead_op *op, const ead_device_op *own) {
    ead_prepare_args args = normalising(s, op);
    args.add = op->add;
    args.scale = op->scale;
    EAD_LAUNCH(s->x->device, prepare, s->n_rows, args, s->rows[op->in], none, own->norm, own->norm_bias,
               s->rows[op->out], none);
}

static void prepare(const step *s, const ead_op *op, const ead_device_op *own, ead_device_ptr blocks) {
    const ead_prepare_args args = normalising(s, op);
    EAD_LAUNCH(s->x->device, prepare, s->n_rows, args, s->rows[op->in], none, own->norm, own->norm_bias,
               s->x->floats, blocks);
}

static bool takes_blocks(const ead_op *op) {
    bool quantised = false;
    for (size_t i = 0; i < op->project.n_parts; i++)
        quantised |= !ead_type_is_float(op->project.parts[i].matrix.type);
    return quantised;
}

/* If an operation makes whole blocks, `unit` values at a time, the product after it needs no launch to
 * prepare them. Returns where it is to quantise them. */
static ead_device_ptr hand_on(step *s, const ead_op *op, size_t unit) {
    const ead_program *program = &s->x->set->program;
    const ead_op *next = op + 1;
    s->handed = next < program->ops + program->n_ops && next->kind == EAD_OP_PROJECT && next->in == op->out &&
                !next->norm && unit % EAD_BLOCK == 0;
    return s->handed && takes_blocks(next) ? s->x->handed : none;
}

/* Threads share a cell's segments until there are enough of them. */
static uint32_t choose_ways(size_t cells, size_t cols, bool quantises) {
    const size_t most = ead_min(quantises ? EAD_GROUP / EAD_BLOCK : MOST_WAYS, ead_div_up(cols, EAD_SEGMENT));
    uint32_t ways = 1;
    while (ways < most && cells * ways < BUSY_THREADS)
        ways *= 2;
    return ways;
}

static void project(step *s, const ead_op *op, const ead_device_op *own) {
    const ead_device_executor *x = s->x;
    const ead_project_op *p = &op->project;
    const size_t cols = p->parts[0].matrix.cols, width = x->set->program.widths[op->out];
    const size_t row_tiles = ead_div_up(s->n_rows, EAD_ROW_TILE);
    const bool ready = s->handed;
    if (!ready)
        prepare(s, op, own, takes_blocks(op) ? x->blocks : none);
    const ead_device_ptr out_blocks = hand_on(s, op, width);
    assert(!(ready && out_blocks.buffer));

    ead_project_args args = {
        .n_rows = (uint32_t)s->n_rows,
        .n_blocks = (uint32_t)ead_div_up(cols, EAD_BLOCK),
        .out_stride = (uint32_t)x->strides[op->out],
        .ways = choose_ways(row_tiles * width, cols, out_blocks.buffer != NULL),
        .activation = p->activation,
        .gated = p->activation != EAD_LINEAR && p->n_parts == 2,
        .add = op->add,
        .scale = op->scale,
        .parts = {[1].first_group = EAD_NOWHERE, [2].first_group = EAD_NOWHERE},
    };
    uint32_t groups = 0, column = 0;
    for (size_t i = 0; i < p->n_parts; i++) {
        const ead_matrix *matrix = &p->parts[i].matrix;
        const bool beside = i == 0 || !args.gated;
        args.parts[i] =
            (ead_part_args){matrix->type, (uint32_t)matrix->rows, beside ? groups : EAD_NOWHERE, column};
        groups += beside ? (uint32_t)ead_div_up(matrix->rows, EAD_GROUP / args.ways) : 0;
        column += (uint32_t)ead_round_up(matrix->rows, EAD_PANEL);
    }
    const ead_device_ptr buffers[] = {ready ? s->rows[op->in] : x->floats,
                                      ready ? x->handed : x->blocks,
                                      own->matrices[0],
                                      own->vectors[0],
                                      own->matrices[1],
                                      own->vectors[1],
                                      own->matrices[2],
                                      own->vectors[2],
                                      s->rows[op->out],
                                      out_blocks};
    ead_device_queue(x->device, s->n_rows == 1 ? EAD_KERNEL_project_one : EAD_KERNEL_project_many,
                     row_tiles * groups, &args, sizeof args, buffers, EAD_COUNT(buffers));
}

/* A power of two, so that it seldom changes from step to step. */
static uint32_t span_of(size_t tiles) {
    uint32_t span = 1;
    while (span < tiles)
        span *= 2;
    return span;
}

size_t ead_device_partial_floats(const ead_heads *heads, size_t tiles) {
    return heads->n_key * EAD_QUERY_TILE * span_of(tiles) * (heads->width + 2);
}

/* Not 0 if the queries are too few to keep the device busy, so that each tile is to have a work-group. */
static uint32_t choose_span(const step *s, const query_list *queries, size_t window) {
    const size_t tiles = window ? ead_min(s->longest, ead_div_up(window - 1, EAD_TILE) + 1) : s->longest;
    return tiles > 2 && queries->n_tiles * s->x->heads.n_key < BUSY_GROUPS ? span_of(tiles) : 0;
}

/* The device takes only programs in which such a set has one member. */
static size_t only_member(ead_live_set set) {
    return (size_t)__builtin_ctz(set.activations);
}

static void keep_wanted_rows(step *s) {
    const ead_device_executor *x = s->x;
    const size_t stream = only_member(x->set->program.narrowed);
    const ead_prepare_args args = copying(s, stream);
    s->n_rows = s->wanted.n_rows;
    EAD_LAUNCH(x->device, prepare, s->n_rows, args, s->rows[stream], s->wanted_rows, none, none,
               x->wanted_stream, none);
    s->rows[stream] = x->wanted_stream;
}

static ead_device_ptr cache_of(const ead_device_executor *x, const ead_op *op) {
    const ead_cache_part *part = x->parts;
    while (part->kind != op->state || part->offset != op->state_offset)
        part++;
    return part->slots;
}

static void attend(step *s, const ead_op *op, const ead_device_op *own) {
    const ead_device_executor *x = s->x;
    const ead_heads *heads = &op->attend.heads;
    const query_list *queries = op->narrows ? &s->wanted : &s->all;
    const ead_attend_args args = {
        .width = (uint32_t)heads->width,
        .n_heads = (uint32_t)heads->n_query,
        .n_kv_heads = (uint32_t)heads->n_key,
        .in_stride = (uint32_t)x->strides[op->in],
        .out_stride = (uint32_t)x->strides[op->out],
        .kind = op->state,
        .n_kinds = (uint32_t)kinds_listed(x),
        .window = (uint32_t)heads->window,
        .rotated = heads->rotation ? (uint32_t)heads->rotation->rope.width : 0,
        .span = choose_span(s, queries, heads->window),
        .growth_period = heads->growth.period,
        .growth_rate = heads->growth.rate,
        .amplitude = heads->rotation ? heads->rotation->rope.amplitude : 1,
        .scale = heads->scale,
        .epsilon = op->attend.query_norm ? op->attend.query_norm->epsilon : 0,
    };
    const ead_device_ptr in = s->rows[op->in], out = s->rows[op->out], cache = cache_of(x, op);
    const ead_device_ptr blocks = hand_on(s, op, heads->width);
    EAD_LAUNCH(x->device, store, s->n_rows * (heads->n_query + 2 * heads->n_key), args, x->table, in,
               own->vectors[0], own->vectors[1], own->vectors[2], cache);
    const size_t most =
        args.span ? x->partial_floats / ead_device_partial_floats(heads, args.span) : queries->n_tiles;
    for (size_t first = 0; first < queries->n_tiles; first += most) {
        const ead_device_ptr tiles = ead_device_at(queries->tiles, first * sizeof(ead_query_tile));
        const size_t groups = ead_min(most, queries->n_tiles - first) * heads->n_key;
        EAD_LAUNCH(x->device, attend, groups * ead_max(args.span, 1), args, x->table, tiles, in, cache,
                   x->partials, out, blocks);
        if (args.span)
            EAD_LAUNCH(x->device, fold, groups * EAD_QUERY_TILE, args, tiles, x->partials, out, blocks);
    }
    if (queries->n_rows < s->n_rows)
        keep_wanted_rows(s);
}

typedef void device_op_fn(step *s, const ead_op *op, const ead_device_op *own);

static device_op_fn *const operations[EAD_OP_KINDS] = {
    [EAD_OP_EMBED] = embed,
    [EAD_OP_COPY] = copy,
    [EAD_OP_PROJECT] = project,
    [EAD_OP_ATTEND] = attend,
};

static bool has_several(ead_live_set set) {
    return __builtin_popcount(set.activations) > 1;
}

/* What the program needs that the device lacks, or NULL. */
static const char *find_lack(const ead_program *program) {
    const ead_heads *first = NULL;
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (!operations[op->kind])
            return ead_op_name(op->kind);
        if (op->kind != EAD_OP_ATTEND)
            continue;
        const ead_heads *heads = &op->attend.heads;
        first = first ? first : heads;
        if (op->attend.sinks || op->attend.shares || op->attend.value_norm || heads->keys_are_values)
            return "attention with sinks, shared keys or normalised values";
        if (heads->in_q8)
            return "a cache in q8";
        if (heads->gated)
            return "gated attention";
        if (heads->n_query != first->n_query || heads->n_key != first->n_key || heads->width != first->width)
            return "layers whose heads differ";
    }
    if (!program->outline.has_logits)
        return "a model without a head";
    const bool several = has_several(program->narrowed) || has_several(program->outline.entry) ||
                         has_several(program->outline.exit);
    return several ? "several residual streams" : first ? NULL : "layers without attention";
}

ead_status ead_device_check_program(const ead_program *program, ead_error *err) {
    const char *lack = find_lack(program);
    return lack ? ead_fail(err, EAD_ERR_UNSUPPORTED, "devices cannot run %s; run this model on the CPU", lack)
                : EAD_OK;
}

/* ---- What comes in and goes out ---- */

static void write_stream(const step *s, ead_live_set entry) {
    const size_t stream = only_member(entry), stride = s->x->strides[stream];
    float *staged = staged_results(s);
    for (size_t row = 0; row < s->n_rows; row++)
        memcpy(staged + row * stride, s->plan->stream + row * entry.width, entry.width * sizeof *staged);
    ead_device_write(s->x->device, s->rows[stream], staged, s->n_rows * stride * sizeof *staged);
}

static void read_stream(const step *s, ead_live_set exit) {
    const size_t stream = only_member(exit), stride = s->x->strides[stream];
    float *staged = staged_results(s);
    ead_device_read(s->x->device, staged, s->rows[stream], s->n_rows * stride * sizeof *staged);
    for (size_t row = 0; row < s->n_rows; row++)
        memcpy(s->plan->stream + row * exit.width, staged + row * stride, exit.width * sizeof *staged);
}

/* They come back in one piece: every id, the logprobs that were asked for, and the top lists. */
static void run_head(const step *s, size_t count) {
    ead_device_executor *x = s->x;
    const ead_plan *plan = s->plan;
    const size_t input = x->set->program.head_input;
    size_t words = count, size = 0;
    for (size_t i = 0; i < count; i++) {
        assert(plan->wants[i].want != EAD_WANT_NOTHING);
        words += ead_wants_logprob(&plan->wants[i]);
        size += ead_result_bytes(&plan->wants[i]);
    }
    const ead_device_results results = {.ids = x->results,
                                        .logprobs = ead_device_at(x->results, count * sizeof(int32_t)),
                                        .top = ead_device_at(x->results, words * sizeof(int32_t))};
    ead_device_head_queue(&x->head, &(ead_device_call){EAD_FROM_HIDDEN, s->rows[input], EAD_F32,
                                                       x->strides[input], plan->wants, count, results, true});
    int32_t *ids = staged_results(s);
    ead_device_read(x->device, ids, x->results, size);
    if (x->device->status != EAD_OK)
        return;
    const float *logprobs = (const float *)(ids + count);
    const ead_top *top = (const ead_top *)(ids + words);
    for (size_t i = 0; i < count; top += plan->wants[i++].n_top) {
        plan->ids[i] = ids[i];
        plan->logprobs[i] = ead_wants_logprob(&plan->wants[i]) ? *logprobs++ : 0;
        if (plan->wants[i].n_top)
            memcpy(plan->wants[i].top, top, plan->wants[i].n_top * sizeof *top);
    }
}

/* They go straight to the plan, since a step may want more of them than the staging holds. */
static void read_hidden(const step *s, size_t first) {
    const ead_program *program = &s->x->set->program;
    const size_t width = program->outline.head_width, stride = s->x->strides[program->head_input];
    const size_t together = width == stride ? s->plan->n_hidden : 1;
    for (size_t i = 0; i < s->plan->n_hidden; i += together)
        ead_device_read(s->x->device, s->plan->hidden + i * width,
                        ead_device_at(s->rows[program->head_input], (first + i) * stride * sizeof(float)),
                        together * width * sizeof(float));
}

ead_status ead_device_step(ead_device_executor *x, const ead_plan *plan, ead_error *err) {
    assert(plan->n_rows <= x->base.max_rows && plan->n_runs <= x->max_runs);
    const bool has_head = ead_model_has_head(x->model);
    const size_t n_head_rows = plan->n_wants - plan->n_hidden;
    if (has_head)
        EAD_TRY(ead_rows_check(x->head.args.vocab, true, plan->wants, n_head_rows, err));
    step s = {x, plan, .n_rows = plan->n_rows};
    memcpy(s.rows, x->activations, sizeof s.rows);
    ead_device_await_writes(x->device); /* a step that wanted nothing may still be reading the staging */
    write_table(&s);

    const ead_program *program = &x->set->program;
    if (program->outline.entry.width)
        write_stream(&s, program->outline.entry);
    for (size_t i = 0; i < program->n_ops && s.n_rows; i++)
        operations[program->ops[i].kind](&s, &program->ops[i], &x->ops[i]);
    if (!has_head)
        read_stream(&s, program->outline.exit);
    else if (n_head_rows)
        run_head(&s, n_head_rows);
    read_hidden(&s, n_head_rows);
    ead_device_submit(x->device);
    return ead_device_outcome(x->device, err);
}
