/* The weight types, a row each. Their sizes, their panels, and every list of types in the kernels, the
 * devices and the tests are derived from this table. Devices compile this file too.
 *
 * In a file:
 *   number   GGUF's, and so the public ead_type's
 *   values   weights in one of GGUF's blocks
 *   bytes    that such a block takes
 *   d_at     where in it the scale `d` lies. If the type has minimums, `m` or `dmin` follows.
 *            IQ1_M scatters its `d` over the four 16-bit words from there, and its `pack` gathers it.
 * In a panel, as kernels/panel.h describes it:
 *   bits     of a code
 *   codes    what a code stands for: an ead_code_kind
 *   zero     what is subtracted from that to give the weight's integer
 *   scales   an ead_scale_kind
 *   mins     minimums for each 32 weights
 *   header   bytes before the first codes
 *   pack     the function in kernels/pack.c that copies all but `d` and what follows it */
#ifndef EAD_BASE_TYPE_TABLE_H
#define EAD_BASE_TYPE_TABLE_H

/* clang-format off */

/*    name     number values bytes d_at bits codes  zero scales  mins header pack */
#define EAD_FLOAT_TYPES(X)                                                                 \
    X(F32,     0,     1,     4,    0,   32,  PLAIN, 0,   NONE,   0,   0,     pack_words)   \
    X(F16,     1,     1,     2,    0,   16,  PLAIN, 0,   NONE,   0,   0,     pack_halves)  \
    X(BF16,    30,    1,     2,    0,   16,  PLAIN, 0,   NONE,   0,   0,     pack_words)

#define EAD_QUANTISED_TYPES(X)                                                             \
    X(Q8_0,    8,     32,    34,   0,   8,   PLAIN, 0,   F16,    0,   32,    pack_small)   \
    X(Q4_0,    2,     32,    18,   0,   4,   PLAIN, 8,   F16,    0,   32,    pack_small)   \
    X(Q4_1,    3,     32,    20,   0,   4,   PLAIN, 0,   F16,    1,   64,    pack_small)   \
    X(Q5_0,    6,     32,    22,   0,   5,   PLAIN, 16,  F16,    0,   32,    pack_small)   \
    X(Q5_1,    7,     32,    24,   0,   5,   PLAIN, 0,   F16,    1,   64,    pack_small)   \
    X(Q2_K,    10,    256,   84,   80,  2,   PLAIN, 0,   HALVES, 2,   96,    pack_q2_k)    \
    X(Q3_K,    11,    256,   110,  108, 3,   PLAIN, 4,   HALVES, 0,   64,    pack_q3_k)    \
    X(Q4_K,    12,    256,   144,  0,   4,   PLAIN, 0,   PACKED, 1,   256,   pack_k)       \
    X(Q5_K,    13,    256,   176,  0,   5,   PLAIN, 0,   PACKED, 1,   256,   pack_k)       \
    X(Q6_K,    14,    256,   210,  208, 6,   PLAIN, 32,  HALVES, 0,   64,    pack_q6_k)    \
    X(IQ1_S,   19,    256,   50,   0,   2,   IQ1,   9,   BYTES,  0,   160,   pack_iq1_s)   \
    X(IQ1_M,   29,    256,   56,   48,  3,   IQ1,   9,   HALVES, 0,   64,    pack_iq1_m)   \
    X(IQ2_XXS, 16,    256,   66,   0,   3,   IQ2,   43,  BYTES,  0,   160,   pack_iq2_xxs) \
    X(IQ2_XS,  17,    256,   74,   0,   3,   IQ2,   43,  HALVES, 0,   64,    pack_iq2_xs)  \
    X(IQ2_S,   22,    256,   82,   0,   3,   IQ2,   43,  HALVES, 0,   64,    pack_iq2_s)   \
    X(IQ3_XXS, 18,    256,   98,   0,   4,   IQ3,   31,  BYTES,  0,   160,   pack_iq3_xxs) \
    X(IQ3_S,   21,    256,   110,  0,   4,   ODD,   15,  BYTES,  0,   160,   pack_iq3_s)   \
    X(IQ4_NL,  20,    32,    18,   0,   4,   IQ4,   0,   F16,    0,   32,    pack_small)   \
    X(IQ4_XS,  23,    256,   136,  0,   4,   IQ4,   0,   BYTES,  0,   160,   pack_iq4_xs)  \
    X(MXFP4,   39,    32,    17,   0,   4,   FP4,   12,  POWER,  0,   16,    pack_small)

/* Q4_0 without its scales, for the head's sketch. GGUF has retired the number, and no file may use it. */
#define EAD_SKETCH_TYPE(X)                                                                 \
    X(NIBBLES, 4,     32,    16,   0,   4,   PLAIN, 8,   NONE,   0,   0,     pack_small)

/* clang-format on */

#define EAD_FILE_TYPES(X) EAD_FLOAT_TYPES(X) EAD_QUANTISED_TYPES(X)
#define EAD_BLOCK_TYPES(X) EAD_QUANTISED_TYPES(X) EAD_SKETCH_TYPE(X)
#define EAD_ALL_TYPES(X) EAD_FILE_TYPES(X) EAD_SKETCH_TYPE(X)

#endif
