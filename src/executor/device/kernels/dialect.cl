/* All that differs between OpenCL C 1.2 and CUDA. scripts/device_code.sh puts it before the other files. */
#ifndef __CUDACC__
#pragma OPENCL FP_CONTRACT OFF

typedef char int8_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD ((uint32_t)get_local_id(0))
#define WORK_GROUP ((uint32_t)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define add_atomically atomic_add

#define EAD_INLINE static inline __attribute__((always_inline, unused))
#define EAD_TABLE __constant
#define EAD_IN_TABLE __constant

#define fmaf fma
#define fabsf fabs
#define fmaxf fmax
#define sqrtf sqrt
#define copysignf copysign
#define ead_float_bits as_uint
#define ead_bits_float as_float

EAD_INLINE float load_half(GLOBAL const uint16_t *cell) {
    return vload_half(0, (GLOBAL const half *)cell);
}

EAD_INLINE void store_half(GLOBAL uint16_t *cell, float value) {
    vstore_half_rte(value, 0, (GLOBAL half *)cell);
}

/* sum + the dot product of four signed bytes. */
EAD_INLINE int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
    return sum + dot_4x8packed_ss_int(a, b);
#else
    const int4 terms = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return sum + terms.x + terms.y + terms.z + terms.w;
#endif
}

#else
#include <cuda_fp16.h>
#include <float.h>
#include <math.h>
#include <stdint.h>

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD threadIdx.x
#define WORK_GROUP blockIdx.x
#define BARRIER() __syncthreads()
#define add_atomically atomicAdd

#define EAD_INLINE static __device__ __forceinline__
#define EAD_TABLE static __device__ const
#define EAD_IN_TABLE const

#define ead_float_bits __float_as_uint
#define ead_bits_float __uint_as_float

EAD_INLINE float load_half(const uint16_t *cell) {
    return __half2float(__ushort_as_half(*cell));
}

EAD_INLINE void store_half(uint16_t *cell, float value) {
    *cell = __half_as_ushort(__float2half_rn(value));
}

EAD_INLINE int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
    return __dp4a((int32_t)a, (int32_t)b, sum);
}
#endif

#define EAD_FUNCTION EAD_INLINE
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")

/* For a loop that waits for its loads. A CPU looks ahead by itself, and would only take longer to compile. */
#ifdef EAD_ON_A_CPU
#define OVERLAP KEEP_ROLLED
#else
#define OVERLAP _Pragma("unroll 4")
#endif

/* OpenCL cannot point into a buffer from the host, so each comes with an offset. An absent one is null. */
#define BUFFER(name) GLOBAL uint8_t *name##_buffer, uint64_t name##_offset
#define AT(type, name) ((GLOBAL type *)(name##_buffer + name##_offset))
#define HAS(name) (name##_buffer != 0)

/* A panel's words and halves are aligned here. */
#define EAD_IN_PANEL GLOBAL const
#define EAD_UNROLLED UNROLL
#define ead_load_word(bytes) (*(GLOBAL const uint32_t *)(bytes))
#define ead_load_half(bytes) load_half((GLOBAL const uint16_t *)(bytes))

/* The public headers' numbers, which are fixed. */
typedef uint32_t ead_type;
#define TYPE_NUMBER(NAME, number, values, bytes, d_at, bits, codes, zero, scales, mins, header, pack) \
    EAD_##NAME = (number),
enum { EAD_ALL_TYPES(TYPE_NUMBER) };
enum { EAD_ID_NONE = -1, EAD_ID_NOT_FINITE = -2, EAD_ID_NO_TOKEN = -3, EAD_MAX_TOP = 256 };
