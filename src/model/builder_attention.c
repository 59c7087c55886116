/* The builder's calls for every kind of attention. */
#include "model/writing.h"

static void bind_factors(ead_builder *b, const char *name, ead_presence presence, size_t count,
                         float **table) {
    ead_binding *binding = ead_bind_vector(b, name, ".weight", presence, count, table);
    if (binding)
        binding->of_rotation = true;
}

ead_rotation *ead_rotate(ead_builder *b, ead_rope rope) {
    ead_rotation *rotation = ead_new_block(b, sizeof *rotation);
    if (!rotation)
        return NULL;
    rotation->rope = rope;
    const size_t half = rope.width / 2;
    if (rope.long_from && ead_is_gguf(b->config)) {
        bind_factors(b, "rope_factors_short", EAD_REQUIRED, half, &rotation->short_factors);
        bind_factors(b, "rope_factors_long", EAD_REQUIRED, half, &rotation->long_factors);
    } else if (rope.yarn.factor == 0 && !rope.lacks_table) {
        bind_factors(b, "|rope_freqs", EAD_OPTIONAL, half, &rotation->divisors);
    }
    return rotation;
}

static void check_width(ead_builder *b, size_t width, size_t most) {
    if (width == 0 || width % EAD_HEAD_UNIT || width > most)
        ead_config_fail(
            b->config, EAD_ERR_UNSUPPORTED,
            "attention heads of width %zu are not supported; it must be a multiple of %d up to %zu", width,
            EAD_HEAD_UNIT, most);
}

static void check_heads(ead_builder *b, ead_heads heads, size_t most_width) {
    check_width(b, heads.width, most_width);
    if (heads.n_query % heads.n_key || heads.n_query * heads.width > EAD_MAX_WIDTH)
        ead_config_fail(b->config, EAD_ERR_FORMAT, "%zu query heads cannot share %zu key heads",
                        heads.n_query, heads.n_key);
    ead_check_positive(b, "the attention scale", heads.scale);
    if (heads.growth.period)
        ead_check_positive(b, "the queries' growth with the position", heads.growth.rate);
}

static void refuse_q8(ead_builder *b, const char *reason) {
    if (b->kv == EAD_KV_Q8)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED, "%s; leave out the option 'kv'", reason);
}

static ead_attend_op bind_heads(ead_builder *b, ead_heads heads, ead_head_weights weights,
                                size_t key_norm_width) {
    ead_attend_op op = {.heads = heads};
    op.heads.skips_first = b->program->is_mtp;
    op.heads.in_q8 = b->kv == EAD_KV_Q8;
    if (weights.query || weights.plain_query)
        op.query_norm = ead_new_norm(b, weights.query, heads.width, weights.style);
    if (weights.key)
        op.key_norm = ead_new_norm(b, weights.key, key_norm_width, weights.style);
    if (weights.plain_value)
        op.value_norm = ead_new_norm(b, NULL, heads.width, weights.style);
    op.sinks = ead_new_vector(b, weights.sinks, 1, heads.n_query);
    return op;
}

ead_rows ead_attend(ead_builder *b, ead_rows qkv, ead_heads heads, ead_head_weights norms) {
    check_heads(b, heads, EAD_MAX_HEAD_DIM);
    assert(!ead_is_sound(b) ||
           qkv.width == (ead_query_heads(&heads) + heads.n_key + ead_value_heads(&heads)) * heads.width);
    const ead_op op = {.kind = EAD_OP_ATTEND,
                       .in = qkv.result,
                       .scale = 1,
                       .attend = bind_heads(b, heads, norms, heads.width)};
    return ead_write_op(b, op, heads.n_query * heads.width);
}

ead_rows ead_attend_shared(ead_builder *b, ead_rows queries, ead_rows source, ead_heads heads,
                           ead_head_weights norms) {
    assert(!ead_is_sound(b) || (queries.width == source.width && !norms.key));
    ead_op op = {.kind = EAD_OP_ATTEND,
                 .in = queries.result,
                 .source = source.result,
                 .scale = 1,
                 .attend = bind_heads(b, heads, norms, 0)};
    op.attend.shares = true;
    return ead_write_op(b, op, queries.width);
}

ead_rows ead_attend_both_ways(ead_builder *b, ead_rows qkv, ead_heads heads) {
    check_heads(b, heads, EAD_MAX_HEAD_DIM);
    if (heads.n_key != heads.n_query)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "an encoder whose query heads share keys is not supported");
    refuse_q8(b, "an encoder keeps no keys or values");
    b->program->outline.is_encoder = true;
    const ead_op op = {.kind = EAD_OP_ATTEND_BOTH_WAYS, .in = qkv.result, .scale = 1, .attend.heads = heads};
    return ead_write_op(b, op, heads.n_query * heads.width);
}

/* ---- Latent attention ---- */

ead_rows ead_compress(ead_builder *b, ead_rows x, size_t ratio, bool overlaps, const char *biases) {
    ead_compress_op op = {.ratio = ratio, .width = x.width / (overlaps ? 4 : 2), .overlaps = overlaps};
    check_width(b, op.width, EAD_MAX_LATENT_DIM);
    if (ratio < 2 || ratio & (ratio - 1))
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "a compression ratio of %zu is not supported; it must be a power of two", ratio);
    op.biases = ead_new_vector(b, biases, ratio, x.width / 2);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_COMPRESS, .in = x.result, .scale = 1, .compress = op},
                        op.width);
}

static void check_rotation(ead_builder *b, const ead_rotation *rotation, size_t width) {
    if (!rotation)
        return;
    const size_t rotated = rotation->rope.width;
    if (rotated == 0 || rotated % 2 || rotated > ead_min(width, EAD_MAX_HEAD_DIM))
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "RoPE cannot rotate %zu values of a latent head of %zu", rotated, width);
    if (rotation->rope.long_from)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED, "latent attention with longrope is not supported");
}

ead_kept ead_keep(ead_builder *b, ead_rows groups, size_t ratio, ead_rotation *rotation) {
    check_rotation(b, rotation, groups.width);
    const ead_entries entries = {.ratio = ratio, .width = groups.width, .rotation = rotation};
    const ead_op op = {.kind = EAD_OP_KEEP, .in = groups.result, .scale = 1, .keep = entries};
    return (ead_kept){.kept = ead_write_op(b, op, 1), .entries = entries};
}

ead_rows ead_select(ead_builder *b, ead_rows queries, ead_rows weights, ead_kept keys, size_t n_selected) {
    assert(!ead_is_sound(b) || queries.width == weights.width * keys.entries.width);
    const ead_op op = {
        .kind = EAD_OP_SELECT,
        .in = queries.result,
        .second = weights.result,
        .source = keys.kept.result,
        .scale = 1,
        .select = {.entries = keys.entries, .n_heads = weights.width, .n_selected = n_selected},
    };
    return ead_write_op(b, op, n_selected);
}

ead_rows ead_attend_latent(ead_builder *b, ead_rows queries, ead_rows latent, ead_latent attention) {
    const ead_heads heads = attention.heads;
    check_heads(b, heads, EAD_MAX_LATENT_DIM);
    check_rotation(b, heads.rotation, heads.width);
    refuse_q8(b, "latent attention has only an F16 cache");
    assert(!ead_is_sound(b) || (queries.width == heads.n_query * heads.width && latent.width == heads.width));
    ead_op op = {.kind = EAD_OP_ATTEND_LATENT, .in = queries.result, .second = latent.result, .scale = 1};
    op.latent = (ead_latent_op){
        .attend = bind_heads(b, heads, attention.weights, attention.normalised),
        .value_width = attention.value_width,
        .rotates_back = attention.rotates_back,
    };
    if (attention.kept) {
        op.source = attention.kept->kept.result;
        op.latent.entries = attention.kept->entries;
    }
    if (attention.selected) {
        op.third = attention.selected->result;
        op.latent.n_selected = attention.selected->width;
    }
    return ead_write_op(b, op, heads.n_query * attention.value_width);
}
