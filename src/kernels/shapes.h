/* The sizes and layouts that all kernels agree on. Devices compile this file too. */
#ifndef EAD_KERNELS_SHAPES_H
#define EAD_KERNELS_SHAPES_H

#include "kernels/portable.h"

enum { EAD_PANEL = 16, EAD_PLANE = 64, EAD_BLOCK = 32, EAD_SEGMENT = 256 };
enum { EAD_SEGMENT_BLOCKS = EAD_SEGMENT / EAD_BLOCK };

enum {
    EAD_SUM_LANES = 32,
    EAD_TILE = 64,      /* positions in a tile of attention, and in a page of the cache */
    EAD_HEAD_UNIT = 16, /* an attention head's width is a multiple of this */
    EAD_MAX_HEAD_DIM = 512,
    EAD_VOCAB_TILE = 256, /* log-sum-exp is summed by tile */
    EAD_MASS_BITS = 40    /* the fraction bits of an integer probability mass */
};

EAD_INLINE uint64_t ead_mass_of(float exponential) {
    return (uint64_t)(int64_t)(exponential * (float)((uint64_t)1 << EAD_MASS_BITS));
}

typedef enum { EAD_LINEAR, EAD_SILU, EAD_GELU } ead_activation;

/* Where things are in a quantised panel. A "unit" is a block of the file's format, for 16 rows. */
typedef struct {
    uint32_t blocks; /* blocks of 32 in a unit: 1 or 8 */
    uint32_t header; /* bytes before the first block's codes */
    uint32_t stride; /* bytes from one block's codes to the next's, within a unit */
    uint32_t size;   /* of the unit */
    uint32_t bits;   /* of a code */
    int32_t zero;    /* the code that stands for 0 */
    bool has_min;
} ead_layout;

EAD_INLINE ead_layout ead_layout_of(ead_type type) {
    if (type == EAD_NIBBLES)
        return (ead_layout){1, 0, 0, 256, 4, 8, false};
    switch (type) {
    case EAD_Q4_0:
        return (ead_layout){1, 32, 0, 288, 4, 8, false};
    case EAD_IQ4_NL:
        return (ead_layout){1, 32, 0, 288, 4, 0, false};
    case EAD_Q4_1:
        return (ead_layout){1, 64, 0, 320, 4, 0, true};
    case EAD_Q5_0:
        return (ead_layout){1, 32, 0, 352, 5, 16, false};
    case EAD_Q5_1:
        return (ead_layout){1, 64, 0, 384, 5, 0, true};
    case EAD_Q4_K:
        return (ead_layout){8, 256, 256, 2304, 4, 0, true};
    case EAD_Q5_K:
        return (ead_layout){8, 256, 320, 2816, 5, 0, true};
    case EAD_Q6_K:
        return (ead_layout){8, 64, 416, 3360, 6, 32, false};
    default:
        return (ead_layout){1, 32, 0, 544, 8, 0, false};
    }
}

EAD_TABLE int8_t ead_iq4_nl_values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};

#endif
