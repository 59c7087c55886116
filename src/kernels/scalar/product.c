/* The specification of matrix products. */
#include "kernels/scalar/scalar.h"

typedef struct {
    int8_t q[EAD_BLOCK];
    float scale;
    int32_t sums[2]; /* of each half's integers */
} scalar_block;

static void quantise_block(scalar_block *out, const float *x) {
    float largest = 0;
    bool finite = true;
    for (size_t i = 0; i < EAD_BLOCK; i++) {
        finite &= isfinite(x[i]) != 0;
        largest = fabsf(x[i]) > largest ? fabsf(x[i]) : largest;
    }
    *out = (scalar_block){.scale = finite ? 0 : NAN};
    if (finite && largest >= EAD_SMALLEST_BLOCK) {
        out->scale = largest / 127;
        float factor = 127 / largest;
        for (size_t i = 0; i < EAD_BLOCK; i++) {
            out->q[i] = (int8_t)(x[i] * factor + EAD_ROUNDER - EAD_ROUNDER);
            out->sums[i / 16] += out->q[i];
        }
    }
}

void ead_prepare_scalar(void *input, ead_type type, size_t rows, size_t row, const float *x, size_t cols) {
    (void)rows;
    if (ead_type_is_float(type)) {
        memcpy((float *)input + row * cols, x, cols * sizeof *x);
        return;
    }
    size_t blocks = cols / EAD_BLOCK;
    for (size_t b = 0; b < blocks; b++)
        quantise_block((scalar_block *)input + row * blocks + b, x + b * EAD_BLOCK);
}

void ead_place_scalar(void *input, ead_type type, size_t rows, size_t row, const void *alone, size_t cols) {
    (void)type, (void)rows;
    const size_t blocks = cols / EAD_BLOCK;
    memcpy((scalar_block *)input + row * blocks, alone, blocks * sizeof(scalar_block));
}

void ead_input_values(float *out, ead_type type, const float *x, size_t cols) {
    memcpy(out, x, cols * sizeof *x);
    for (size_t at = 0; !ead_type_is_float(type) && at < cols; at += EAD_BLOCK) {
        scalar_block block;
        quantise_block(&block, x + at);
        for (size_t i = 0; i < EAD_BLOCK; i++)
            out[at + i] = block.scale * (float)block.q[i];
    }
}

/* Each adds one segment of one weight row to that row's cell for every input row. */

static void add_float_segment(const ead_product *p, const uint8_t *panel, size_t row, size_t first, size_t n,
                              float *out) {
    float w[EAD_SEGMENT];
    for (size_t i = 0; i < n; i++)
        w[i] = ead_panel_value(panel, p->type, row, first + i);
    for (size_t r = 0; r < p->rows; r++) {
        const float *x = (const float *)p->input + r * p->cols + first;
        float sum = 0;
        for (size_t i = 0; i < n; i++)
            sum = fmaf(w[i], x[i], sum);
        out[r * p->stride] += sum;
    }
}

static void add_quantised_segment(const ead_product *p, const uint8_t *panel, size_t row, size_t first,
                                  size_t n, float *out) {
    const uint32_t mins = ead_layout_of(p->type).mins;
    ead_integer_block w[EAD_SEGMENT_BLOCKS];
    for (size_t b = 0; b < n / EAD_BLOCK; b++)
        ead_panel_block(&w[b], panel, p->type, row, first / EAD_BLOCK + b);
    for (size_t r = 0; r < p->rows; r++) {
        const scalar_block *x = (const scalar_block *)p->input + (r * p->cols + first) / EAD_BLOCK;
        float sum = 0;
        for (size_t b = 0; b < n / EAD_BLOCK; b++) {
            int32_t dot = 0;
            for (size_t i = 0; i < EAD_BLOCK; i++)
                dot += w[b].q[i] * x[b].q[i];
            sum = fmaf((float)dot, w[b].scale * x[b].scale, sum);
            if (mins == 1)
                sum = fmaf(w[b].min[0], x[b].scale * (float)(x[b].sums[0] + x[b].sums[1]), sum);
            for (size_t half = 0; mins == 2 && half < 2; half++)
                sum = fmaf(w[b].min[half], x[b].scale * (float)x[b].sums[half], sum);
        }
        out[r * p->stride] += sum;
    }
}

void ead_product_scalar(const ead_product *p) {
    for (size_t cell = 0; cell < p->n_panels * EAD_PANEL; cell++) {
        const uint8_t *panel = ead_product_panel(p, cell / EAD_PANEL);
        for (size_t r = 0; r < p->rows; r++)
            p->out[r * p->stride + cell] = 0;
        for (size_t first = 0; first < p->cols; first += EAD_SEGMENT) {
            size_t n = ead_min(EAD_SEGMENT, p->cols - first);
            if (ead_type_is_float(p->type))
                add_float_segment(p, panel, cell % EAD_PANEL, first, n, p->out + cell);
            else
                add_quantised_segment(p, panel, cell % EAD_PANEL, first, n, p->out + cell);
        }
    }
}

void ead_thin_product_scalar(const ead_thin_product *p) {
    for (size_t r = 0; r < p->rows; r++) {
        for (size_t cell = 0; cell < p->n_panels * EAD_PANEL; cell++) {
            const uint16_t *weights = p->weights + cell / EAD_PANEL * p->cols * EAD_PANEL + cell % EAD_PANEL;
            float sums[2] = {0};
            for (size_t k = 0; k < p->cols; k++)
                sums[k % 2] =
                    fmaf(ead_f16_to_float(weights[k * EAD_PANEL]), p->x[r * p->x_stride + k], sums[k % 2]);
            p->out[r * p->stride + cell] = (sums[0] + sums[1]) * p->factor;
        }
    }
}
