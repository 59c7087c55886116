#include "base/routes.h"

#include <stdio.h>

static void add_base64(ead_buffer *out, const uint8_t *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        const size_t count = ead_min(3, size - at);
        uint32_t bits = 0;
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        char group[] = "====";
        for (size_t i = 0; i <= count; i++)
            group[i] = digits[bits >> (18 - 6 * i) & 63];
        ead_buffer_add(out, group, 4);
    }
}

/* Version 1 of NumPy's format: a signature, the header's length, and the header, padded to 128 bytes in all.
 */
static void add_header(ead_buffer *file, size_t item_size, size_t n_positions, ead_routes routes) {
    static const char signature[] = "\x93NUMPY\x01\x00\x76\x00";
    char header[0x76];
    snprintf(header, sizeof header, "{'descr': '%s', 'fortran_order': False, 'shape': (%zu, %zu, %zu), }",
             item_size == 1 ? "|u1" : "<u2", n_positions, routes.n_layers, routes.n_chosen);
    ead_buffer_add(file, signature, sizeof signature - 1);
    ead_buffer_printf(file, "%-*s\n", (int)sizeof header - 1, header);
}

void ead_routes_write(ead_buffer *out, ead_routes routes, size_t first) {
    const size_t item_size = routes.n_experts <= 256 ? 1 : 2, width = routes.n_layers * routes.n_chosen;
    first = ead_min(first, routes.n_positions);
    ead_buffer file = {0};
    add_header(&file, item_size, routes.n_positions - first, routes);
    for (size_t i = first * width; i < routes.n_positions * width; i++)
        ead_buffer_add(&file, &routes.experts[i], item_size); /* whose low byte comes first */
    ead_buffer_add_byte(out, '"');
    add_base64(out, (const uint8_t *)file.data, file.size);
    ead_buffer_add_byte(out, '"');
    out->failed |= file.failed;
    ead_buffer_free(&file);
}
