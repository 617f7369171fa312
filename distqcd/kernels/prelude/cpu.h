// What CUDA has built in, for a C compiler.
#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 32")
#define MATH(function) __builtin_##function
#define FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
int sched_yield(void);
static void (*poll)(void);
static unsigned pauses;
#define PAUSE() (sched_yield(), poll && ++pauses % 1024 == 0 ? poll() : (void)0)
#define reciprocal(x) (1 / (x))
#define LOAD(type, address) (*(const type*)(address))
#define LOAD_ONCE LOAD
#define STORE(type, address, value) (*(type*)(address) = (value))

#if SCALAR_BYTES == 4
#define BY_TYPE(for_float, for_double) for_float
#else
#define BY_TYPE(for_float, for_double) for_double
#endif
#define FMA1 BY_TYPE(__builtin_fmaf, __builtin_fma)
#define VECTOR_BYTES (WIDTH * SCALAR_BYTES)
#if defined(__x86_64__) && !defined(__FMA__)
#define FMA(a, b, c) ((a) * (b) + (c))
#elif WIDTH == 1
#define FMA FMA1
#elif defined(__FMA__) && VECTOR_BYTES == 64
#define FMA(a, b, c) \
  BY_TYPE(__builtin_ia32_vfmaddps512_mask, __builtin_ia32_vfmaddpd512_mask)(a, b, c, -1, 4)
#elif defined(__clang__) && __clang_major__ >= 17
#define FMA __builtin_elementwise_fma
#elif defined(__FMA__) && VECTOR_BYTES == 32
#define FMA BY_TYPE(__builtin_ia32_vfmaddps256, __builtin_ia32_vfmaddpd256)
#elif defined(__FMA__) && VECTOR_BYTES == 16
#define FMA BY_TYPE(__builtin_ia32_vfmaddps, __builtin_ia32_vfmaddpd)
#elif defined(__aarch64__) && !defined(__clang__) && VECTOR_BYTES == 16
#define FMA BY_TYPE(__builtin_aarch64_fmav4sf, __builtin_aarch64_fmav2df)
#elif WIDTH == 2
#define FMA(a, b, c) ((real){FMA1((a)[0], (b)[0], (c)[0]), FMA1((a)[1], (b)[1], (c)[1])})
#else
#define FMA(a, b, c) \
  ({ real y = c; for (int l = 0; l < WIDTH; l++) y[l] = FMA1((a)[l], (b)[l], y[l]); y; })
#endif

typedef unsigned short half;
typedef struct { double x, y; } double2;
typedef struct { float x, y; } float2;
typedef struct { float x, y, z, w; } float4;
typedef struct { unsigned x; } uint1;
typedef struct { unsigned x, y; } uint2;
typedef struct { unsigned x, y, z, w; } uint4;

// Convert WIDTH numbers between fp16 and fp32.
#ifdef __F16C__
typedef float floats __attribute__((vector_size(WIDTH < 4 ? 16 : 4 * WIDTH)));
typedef short halves __attribute__((vector_size(WIDTH < 8 ? 16 : 2 * WIDTH)));
INLINE void widen(void* out, const void* in) {
  halves from = {0};
  floats to;
  __builtin_memcpy(&from, in, 2 * WIDTH);
  __asm__("vcvtph2ps %1, %0" : "=x"(to) : "x"(from));
  __builtin_memcpy(out, &to, 4 * WIDTH);
}
INLINE void narrow(void* out, const void* in) {
  floats from = {0};
  halves to;
  __builtin_memcpy(&from, in, 4 * WIDTH);
  __asm__("vcvtps2ph $0, %1, %0" : "=x"(to) : "x"(from));
  __builtin_memcpy(out, &to, 2 * WIDTH);
}
#else
#ifdef __aarch64__
#define FP16 __fp16
#else
#define FP16 _Float16
#endif
static void widen(void* out, const void* in) {
  for (int l = 0; l < WIDTH; l++) ((float*)out)[l] = ((const FP16*)in)[l];
}
static void narrow(void* out, const void* in) {
  for (int l = 0; l < WIDTH; l++) ((FP16*)out)[l] = ((const float*)in)[l];
}
#endif

#if WIDTH == 1
INLINE float low_half(unsigned word) { half h = word; float x; widen(&x, &h); return x; }
INLINE float high_half(unsigned word) { return low_half(word >> 16); }
INLINE unsigned two_halves(float low, float high) {
  half l, h;
  narrow(&l, &low);
  narrow(&h, &high);
  return l | (unsigned)h << 16;
}

// The GPU's arithmetic on pairs of fp16, for testing it.
#define both_low(x) (((x) & 0xffff) * 0x10001u)
#define both_high(x) (((x) >> 16) * 0x10001u)
#define swap_halves(x) ((x) >> 16 | (x) << 16)
#define packed_neg(x) ((x) ^ 0x80008000u)
#define packed_mul(a, b) packed_fma(a, b, 0)
__attribute__((noinline)) static unsigned packed_fma(unsigned a, unsigned b, unsigned c) {
  return two_halves(low_half(a) * low_half(b) + low_half(c), high_half(a) * high_half(b) + high_half(c));
}
#endif
