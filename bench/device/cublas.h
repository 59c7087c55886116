/* The usual way to a row of logits, for comparison. */
#ifndef EAD_BENCH_CUBLAS_H
#define EAD_BENCH_CUBLAS_H

#include "executor/device/device.h"

/* False if this build has no cuBLAS, or it does not start. */
bool cublas_open(size_t index, void *stream);
void cublas_close(void);

/* F32 logits[rows][vocab] from BF16 weights[vocab][width] and hidden[rows][width], on the stream. */
bool cublas_logits(ead_device_ptr logits, ead_device_ptr weights, ead_device_ptr hidden, int rows, int vocab,
                   int width);

#endif
