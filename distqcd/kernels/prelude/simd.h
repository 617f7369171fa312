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

INLINE int any_lane(mask condition) {
  lane_bits any = 0;
  for (int l = 0; l < WIDTH; l++) any |= condition[l];
  return any != 0;
}

#define load_double(p) __builtin_convertvector(*(const double_lanes*)(p), real)
#define load_float(p) __builtin_convertvector(*(const float_lanes*)(p), real)
#define store_double(p, x) (*(double_lanes*)(p) = __builtin_convertvector(x, double_lanes))
#define store_float(p, x) (*(float_lanes*)(p) = __builtin_convertvector(x, float_lanes))
#define accumulate(p, x) (*(double_lanes*)(p) += __builtin_convertvector(x, double_lanes))
INLINE real load_half(const half* p) { float_lanes x; widen(&x, p); return load_float(&x); }
INLINE void store_half(half* p, real x) { float_lanes y; store_float(&y, x); narrow(p, &y); }
