/* Elements are handled as their bits, and without branches, so that the loops vectorise. A result that is NaN
 * is always the same NaN: processors differ in which operand's they keep, and ranks must not. */
#include "control/collective/reduce.h"

#include <string.h>

/* The loader picks a clone before ThreadSanitizer's runtime is ready. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define CLONED __attribute__((target_clones("avx2", "default")))
#else
#define CLONED
#endif
#define INLINE static inline __attribute__((always_inline))

#define BFLOAT16_INFINITY 0x7f80
#define BFLOAT16_NAN 0x7fc0
#define FLOAT16_INFINITY 0x7c00
#define FLOAT16_NAN 0x7e00
#define FLOAT16_LEAST_NORMAL 0x0400
#define FLOAT32_INFINITY 0x7f800000
#define FLOAT32_NAN 0x7fc00000
#define FLOAT64_INFINITY INT64_C(0x7ff0000000000000)
#define FLOAT64_NAN INT64_C(0x7ff8000000000000)
#define FLOAT16_EXTRA_BITS 13        /* Of float32's fraction. */
#define FLOAT16_REBIAS (112 << 23)   /* Between the two exponents, in float32's place. */
#define FLOAT16_OVERFLOW (143 << 23) /* 65536, as a float32. */

INLINE float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops `count` bits, to nearest even. */
INLINE uint32_t round_off(uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

INLINE float widen_float16(uint32_t half)
{
    int32_t size = (int32_t)(half & INT16_MAX);
    uint32_t bits = ((uint32_t)size << FLOAT16_EXTRA_BITS) + FLOAT16_REBIAS;
    uint32_t subnormal = bits_of((float)size * 0x1p-24F);
    bits = size >= FLOAT16_INFINITY ? bits + FLOAT16_REBIAS : bits;
    bits = size < FLOAT16_LEAST_NORMAL ? subnormal : bits;
    return float_of(bits | (half & 0x8000) << 16);
}

INLINE uint16_t narrow_float16(float value)
{
    int32_t size = (int32_t)(bits_of(value) & INT32_MAX);
    uint32_t half = round_off((uint32_t)size - FLOAT16_REBIAS, FLOAT16_EXTRA_BITS);
    /* The last bit of 0.5 is worth as much as that of a subnormal float16. */
    uint32_t subnormal = bits_of(float_of((uint32_t)size) + 0.5F) - bits_of(0.5F);
    half = size < FLOAT16_REBIAS + (FLOAT16_LEAST_NORMAL << FLOAT16_EXTRA_BITS) ? subnormal : half;
    half = size >= FLOAT16_OVERFLOW ? FLOAT16_INFINITY : half;
    half |= bits_of(value) >> 16 & 0x8000;
    return (uint16_t)(size > FLOAT32_INFINITY ? FLOAT16_NAN : half);
}

/* float32 has more than twice the precision of either half type, so rounding twice is as good as once. */
INLINE uint16_t add_float16(uint16_t a, uint16_t b)
{
    return narrow_float16(widen_float16(a) + widen_float16(b));
}

INLINE uint16_t add_bfloat16(uint16_t a, uint16_t b)
{
    float sum = float_of((uint32_t)a << 16) + float_of((uint32_t)b << 16);
    return (uint16_t)(__builtin_isnan(sum) ? BFLOAT16_NAN : round_off(bits_of(sum), 16));
}

INLINE float add_float32(float a, float b)
{
    return __builtin_isnan(a + b) ? __builtin_nanf("") : a + b;
}

INLINE double add_float64(double a, double b)
{
    return __builtin_isnan(a + b) ? __builtin_nan("") : a + b;
}

/* Defines a reduce_fn from an expression in `a` and `b`. */
#define LOOP(name, type, expression)                                                                         \
    CLONED static void name(void *result, const void *left, const void *right, size_t count)                 \
    {                                                                                                        \
        typedef __typeof__(type) __attribute__((aligned(1), may_alias)) element;                             \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++)                                               \
        {                                                                                                    \
            type a = ((const element *)left)[i];                                                             \
            type b = ((const element *)right)[i];                                                            \
            ((element *)result)[i] = (type)(expression);                                                     \
        }                                                                                                    \
    }

/* As signed integers, floats are in order unless both are negative, when they are in reverse. */
#define BELOW(a, b) (((a) < (b)) ^ (((a) & (b)) < 0))
#define UNORDERED(a, b, mask, infinity) ((((a) & (mask)) > (infinity)) | (((b) & (mask)) > (infinity)))
#define FLOAT_EXTREMES(name, type, mask, infinity, nan)                                                      \
    LOOP(min_##name, type, UNORDERED(a, b, mask, infinity) ? (nan) : BELOW(a, b) ? a : b)                    \
    LOOP(max_##name, type, UNORDERED(a, b, mask, infinity) ? (nan) : BELOW(a, b) ? b : a)

LOOP(sum_bfloat16, uint16_t, add_bfloat16(a, b))
LOOP(sum_float16, uint16_t, add_float16(a, b))
LOOP(sum_float32, float, add_float32(a, b))
LOOP(sum_float64, double, add_float64(a, b))
LOOP(sum_int32, uint32_t, a + b)
LOOP(sum_int64, uint64_t, a + b)
FLOAT_EXTREMES(bfloat16, int16_t, INT16_MAX, BFLOAT16_INFINITY, BFLOAT16_NAN)
FLOAT_EXTREMES(float16, int16_t, INT16_MAX, FLOAT16_INFINITY, FLOAT16_NAN)
FLOAT_EXTREMES(float32, int32_t, INT32_MAX, FLOAT32_INFINITY, FLOAT32_NAN)
FLOAT_EXTREMES(float64, int64_t, INT64_MAX, FLOAT64_INFINITY, FLOAT64_NAN)
LOOP(min_int32, int32_t, a < b ? a : b)
LOOP(max_int32, int32_t, a < b ? b : a)
LOOP(min_int64, int64_t, a < b ? a : b)
LOOP(max_int64, int64_t, a < b ? b : a)

reduce_fn reduce_function(dtf_dtype dtype, dtf_reduction reduction)
{
    static const reduce_fn functions[DTF_FLOAT16 + 1][DTF_REDUCE_MAX + 1] = {
        [DTF_BFLOAT16] = {sum_bfloat16, min_bfloat16, max_bfloat16},
        [DTF_FLOAT16] = {sum_float16, min_float16, max_float16},
        [DTF_FLOAT32] = {sum_float32, min_float32, max_float32},
        [DTF_FLOAT64] = {sum_float64, min_float64, max_float64},
        [DTF_INT32] = {sum_int32, min_int32, max_int32},
        [DTF_INT64] = {sum_int64, min_int64, max_int64}};
    return (unsigned)dtype <= DTF_FLOAT16 && (unsigned)reduction <= DTF_REDUCE_MAX
               ? functions[dtype][reduction]
               : NULL;
}
