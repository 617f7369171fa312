// WIDTH sites at a time, in the vector extensions of GCC and Clang.
#define VECTOR(type) __attribute__((vector_size(WIDTH * sizeof(type)), aligned(sizeof(type))))
typedef scalar real VECTOR(scalar);
typedef float float_lanes VECTOR(float);
typedef double double_lanes VECTOR(double);
typedef BY_TYPE(int, long long) lane_bits;
typedef lane_bits mask VECTOR(lane_bits);
static const lane_bits lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

#define LANE(value, l) (value)[l]
#define LANEWISE(function, x) \
  ({ real y = x; for (int l = 0; l < WIDTH; l++) y[l] = MATH(function)(y[l]); y; })
#define splat(x) ((scalar)(x) - (real){0})
#define blend(condition, a, b) ((real)(((condition) & (mask)(a)) | (~(condition) & (mask)(b))))
#define lane_numbers_from(first) (*(const mask*)lane_numbers + (first))
#ifdef __clang__
#define swap_lanes(x, bits) __builtin_shufflevector(x, lane_numbers_from(0) ^ (bits))
#else
#define swap_lanes(x, bits) __builtin_shuffle(x, lane_numbers_from(0) ^ (bits))
#endif

// The same place in a later site's record. Links go to L2, since they would flush L1.
#define PREFETCH_READ(p, record) __builtin_prefetch((p) + (record))
#define PREFETCH_ONCE(p, record) __builtin_prefetch((p) + 2 * (record), 0, 2)

INLINE int any_lane(mask condition) {
  lane_bits any = 0;
  for (int l = 0; l < WIDTH; l++) any |= condition[l];
  return any != 0;
}

#define load_double(p) __builtin_convertvector(*(const double_lanes*)(p), real)
#define load_float(p) __builtin_convertvector(*(const float_lanes*)(p), real)
#if STREAMS && defined(__AVX__) && VECTOR_BYTES >= 32
// Past the cache, so that the lines need not be read first.
#define STORE_LANES(type, p, x) \
  do { \
    const type y = __builtin_convertvector(x, type); \
    if (sizeof y == VECTOR_BYTES) __asm__("vmovntps %1, %0" : "=m"(*(real*)(p)) : "x"(x)); \
    else *(type*)(p) = y; \
  } while (0)
#else
#define STORE_LANES(type, p, x) (*(type*)(p) = __builtin_convertvector(x, type))
#endif
#define store_double(p, x) STORE_LANES(double_lanes, p, x)
#define store_float(p, x) STORE_LANES(float_lanes, p, x)
#define keep(p, x) (*(double_lanes*)(p) = __builtin_convertvector(x, double_lanes))
#define accumulate(p, x) (*(double_lanes*)(p) += __builtin_convertvector(x, double_lanes))
INLINE real load_half(const half* p) { float_lanes x; widen(&x, p); return load_float(&x); }
INLINE void store_half(half* p, real x) {
  const float_lanes y = __builtin_convertvector(x, float_lanes);
  narrow(p, &y);
}
