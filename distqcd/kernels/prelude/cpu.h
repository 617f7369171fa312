// What CUDA has built in, for a C compiler.
#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 32")
#define FMA(a, b, c) ((a) * (b) + (c))
#define MATH(function) __builtin_##function
#define LOAD(type, address) (*(const type*)(address))
#define LOAD_ONCE LOAD
#define STORE(type, address, value) (*(type*)(address) = (value))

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
#endif
