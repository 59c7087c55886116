#include "formats/mxfp4.h"

/* Moves the low nibble of each of four bytes to an even byte, and the high one to the next. */
static uint64_t spread(const uint8_t *bytes) {
    uint32_t packed;
    memcpy(&packed, bytes, sizeof packed);
    uint64_t wide = packed;
    wide = (wide | wide << 16) & 0x0000FFFF0000FFFF;
    wide = (wide | wide << 8) & 0x00FF00FF00FF00FF;
    return (wide | wide << 4) & 0x0F0F0F0F0F0F0F0F;
}

/* In GGUF, a block is its scale, and then byte i has the codes i and 16 + i. */
void ead_mxfp4_join(uint8_t *out, const uint8_t *codes, const uint8_t *scales, size_t n_blocks) {
    for (size_t block = 0; block < n_blocks; block++, codes += EAD_MXFP4_CODE_BYTES) {
        *out++ = scales[block];
        for (size_t half = 0; half < 2; half++, out += sizeof(uint64_t)) {
            const uint64_t joined = spread(codes + 4 * half) | spread(codes + 8 + 4 * half) << 4;
            memcpy(out, &joined, sizeof joined);
        }
    }
}
