// One site at a time: a GPU thread, or a CPU without lanes.
typedef scalar real;
typedef int mask;
#define LANE(value, l) (value)
#define LANEWISE(function, x) MATH(function)(x)
#define splat(x) ((real)(x))
#define blend(condition, a, b) ((condition) ? (a) : (b))
#define any_lane(condition) (condition)

INLINE real load_double(const double* p) { return *p; }
INLINE real load_float(const float* p) { return *p; }
INLINE real load_half(const half* p) { return low_half(*p); }
INLINE void store_double(double* p, real x) { *p = x; }
INLINE void store_float(float* p, real x) { *p = x; }
INLINE void store_half(half* p, real x) { *p = two_halves(x, 0); }
#define keep store_double
INLINE void accumulate(double* p, real x) { *p += x; }
