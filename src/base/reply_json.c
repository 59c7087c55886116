#include "base/reply_json.h"

#include <stdio.h>

#include "base/base64.h"
#include "base/json_write.h"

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
    ead_base64_write(out, file.data, file.size);
    ead_buffer_add_byte(out, '"');
    out->failed |= file.failed;
    ead_buffer_free(&file);
}

void ead_sampling_mask_write(ead_buffer *out, ead_sampling_mask mask) {
    ead_buffer_add_byte(out, '[');
    for (size_t i = 0; i < mask.n_positions; i++) {
        ead_buffer_add_text(out, i ? "," : "");
        ead_json_write_ids(out, mask.ids + mask.starts[i], mask.starts[i + 1] - mask.starts[i]);
    }
    ead_buffer_add_byte(out, ']');
}
