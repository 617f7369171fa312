// Sums that do not depend on their order; binned.py describes the five numbers of one.
enum { PIECES = 4, BINNED = 5, BIN_BITS = 22 };
#define BIN 4194304.0
typedef union { double value; int64 bits; } double_bits;

INLINE int exponent_of(double x) {
  double_bits both = {x};
  return both.bits >> 52 & 2047;
}

// The least power of BIN for which a number with this exponent is below BIN / 2 units.
INLINE double unit_for(int exponent) {
  const int64 biased = 1023 % BIN_BITS + (exponent < 97 ? 3 : (exponent - 10) / BIN_BITS) * BIN_BITS;
  double_bits unit;
  unit.bits = (exponent == 2047 ? 2047 : biased) << 52;
  return unit.value;
}

// The whole units in `rest`, which is then counted in the next smaller unit.
INLINE double take_piece(double* rest) {
  const double whole = (*rest + 6755399441055744.0) - 6755399441055744.0;
  *rest = (*rest - whole) * BIN;
  return whole;
}

INLINE void merge(double* total, const double* other) {
  const double unit = total[0] > other[0] ? total[0] : other[0];
  double pieces[PIECES] = {0}, ratio = 1;
  UNROLLED for (int shift = 0; shift < PIECES; shift++, ratio *= BIN)
    UNROLLED for (int k = shift; k < PIECES; k++)
      pieces[k] += (total[0] * ratio == unit ? total[1 + k - shift] : 0)
                 + (other[0] * ratio == unit ? other[1 + k - shift] : 0);
  total[0] = unit;
  UNROLLED for (int k = 0; k < PIECES; k++) total[1 + k] = pieces[k];
}
