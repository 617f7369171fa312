// Loads, stores and fp16 conversions on the GPU. No header is needed.
#define INLINE static __device__ __forceinline__
#define ROLLED _Pragma("unroll 1")
#define UNROLLED _Pragma("unroll")
#define FMA fma
#define MATH(function) function
#define FENCE __threadfence_system
#define PAUSE()
#define LOAD(type, address) (*(const type*)(address))
#define LOAD_ONCE(type, address) __ldcs((const type*)(address))
#define STORE(type, address, value) __stcs((type*)(address), value)

typedef unsigned short half;
INLINE uint1 __ldcs(const uint1* p) { return uint1{__ldcs(&p->x)}; }
INLINE void __stcs(uint1* p, uint1 value) { __stcs(&p->x, value.x); }

INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE double reciprocal(double x) {
  double y;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
  const double error = fma(-x, y, 1.0);
  y = fma(y, fma(error, error, error), y);
  return fma(y, fma(-x, y, 1.0), y);
}

INLINE float low_half(unsigned pair) {
  float x;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(x) : "r"(pair));
  return x;
}
INLINE float high_half(unsigned pair) {
  float x;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(x) : "r"(pair));
  return x;
}
INLINE unsigned two_halves(float low, float high) {
  unsigned pair;
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

#define PACKED(code, ...) { unsigned y; asm(code : "=r"(y) : __VA_ARGS__); return y; }
#define HALVES(order) "{.reg .f16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {" order "};}"
INLINE unsigned both_low(unsigned x) PACKED(HALVES("l, l"), "r"(x))
INLINE unsigned both_high(unsigned x) PACKED(HALVES("h, h"), "r"(x))
INLINE unsigned swap_halves(unsigned x) PACKED(HALVES("h, l"), "r"(x))
INLINE unsigned packed_neg(unsigned x) PACKED("neg.f16x2 %0, %1;", "r"(x))
INLINE unsigned packed_mul(unsigned a, unsigned b) PACKED("mul.rn.f16x2 %0, %1, %2;", "r"(a), "r"(b))
INLINE unsigned packed_fma(unsigned a, unsigned b, unsigned c)
    PACKED("fma.rn.f16x2 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c))
