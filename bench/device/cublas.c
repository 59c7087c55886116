#include "cublas.h"

#ifdef EAD_CUBLAS
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

static cublasHandle_t handle;

bool cublas_open(size_t index, void *stream) {
    return cudaSetDevice((int)index) == cudaSuccess && cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS &&
           cublasSetStream(handle, stream) == CUBLAS_STATUS_SUCCESS;
}

void cublas_close(void) {
    cublasDestroy(handle);
}

static void *address(ead_device_ptr place) {
    return (char *)place.buffer + place.offset;
}

bool cublas_logits(ead_device_ptr logits, ead_device_ptr weights, ead_device_ptr hidden, int rows, int vocab,
                   int width) {
    const float one = 1, zero = 0;
    return cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, vocab, rows, width, &one, address(weights),
                        CUDA_R_16BF, width, address(hidden), CUDA_R_16BF, width, &zero, address(logits),
                        CUDA_R_32F, vocab, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS;
}

#else
bool cublas_open(size_t index, void *stream) {
    (void)index, (void)stream;
    return false;
}

void cublas_close(void) {}

bool cublas_logits(ead_device_ptr logits, ead_device_ptr weights, ead_device_ptr hidden, int rows, int vocab,
                   int width) {
    (void)logits, (void)weights, (void)hidden, (void)rows, (void)vocab, (void)width;
    return false;
}
#endif
