/* The kernels in which a work-group takes one row. */

KERNEL(EAD_GROUP) embed(BUFFER(rows), BUFFER(tokens), BUFFER(positions), BUFFER(out), ead_embed_args a) {
    const ead_device_row row = AT(ead_device_row, rows)[WORK_GROUP];
    const uint32_t n_blocks = div_up(a.width, EAD_BLOCK);
    GLOBAL float *out = AT(float, out) + (uint64_t)WORK_GROUP * n_blocks * EAD_BLOCK;
    for (uint32_t i = THREAD; i < a.width; i += EAD_GROUP) {
        float x = weight_at(AT(uint8_t, tokens), a.token_type, n_blocks, (uint32_t)row.token, i) * a.scale;
        if (HAS(positions))
            x += weight_at(AT(uint8_t, positions), a.position_type, n_blocks, row.position, i);
        out[i] = x;
    }
}

/* Together. What an RMS norm multiplies by, for n values from `first` on, each less `mean`. */
EAD_INLINE float norm_factor(LOCAL lane_sum *shared, bool wanted, GLOBAL const uint8_t *cells, ead_type type,
                             uint64_t first, uint32_t n, float mean, float epsilon) {
    float lane = 0;
    if (wanted && THREAD < EAD_SUM_LANES) {
        OVERLAP
        for (uint32_t i = THREAD; i < n; i += EAD_SUM_LANES) {
            const float x = load_cell(cells, type, first + i) - mean;
            lane = fmaf(x, x, lane);
        }
    }
    return 1 / sqrtf(sum_lanes(shared, lane) / (float)n + epsilon);
}

/* Copies or adds a row, normalised if there is a weight, and pads it and quantises it for a product.
 * `sources` says which row each comes from, where that is not its own. */
KERNEL(EAD_GROUP)
prepare(BUFFER(in), BUFFER(sources), BUFFER(weight), BUFFER(bias), BUFFER(out), BUFFER(out_blocks),
        ead_prepare_args a) {
    SHARED lane_sum shared;
    GLOBAL const uint8_t *in = AT(uint8_t, in);
    const uint64_t first =
        (uint64_t)(HAS(sources) ? AT(uint32_t, sources)[WORK_GROUP] : WORK_GROUP) * a.in_stride;
    float lane = 0;
    for (uint32_t i = THREAD; a.center && THREAD < EAD_SUM_LANES && i < a.width; i += EAD_SUM_LANES)
        lane += load_cell(in, a.in_type, first + i);
    const float mean = sum_lanes(&shared, lane) / (float)a.width;
    const float factor = norm_factor(&shared, HAS(weight), in, a.in_type, first, a.width, mean, a.epsilon);

    const uint32_t n_blocks = div_up(a.width, EAD_BLOCK);
    const uint64_t first_block = (uint64_t)WORK_GROUP * n_blocks;
    GLOBAL float *out = AT(float, out) + first_block * EAD_BLOCK;
    for (uint32_t i = THREAD; i < n_blocks * EAD_BLOCK; i += EAD_GROUP) {
        float x = 0;
        if (i < a.width) {
            x = load_cell(in, a.in_type, first + i);
            x = HAS(weight) ? (x - mean) * factor * AT(float, weight)[i] : x;
            x = HAS(bias) ? x + AT(float, bias)[i] : x;
            x = a.add ? out[i] + x * a.scale : x * a.scale;
        }
        out[i] = x;
    }
    BARRIER();
    for (uint32_t b = THREAD; HAS(out_blocks) && b < n_blocks; b += EAD_GROUP)
        quantise_block(AT(ead_input_block, out_blocks) + first_block + b, out + b * EAD_BLOCK);
}
