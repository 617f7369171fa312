typedef long long int64;
typedef unsigned long long uint64;
#define PACKED_ONE 0x3c003c00u
#define DIVIDE(n, multiplier, shift) ((int)((uint64)(unsigned)(n) * (multiplier) >> (shift)))

// Partial sums are [column][sum][slot][NUMBERS]. A fold reads several such arrays, with `slots` each.
// Columns for which `active` holds zero are skipped. A CPU calls `poll` between rows and in waits.
enum { PARTS = 4 };
typedef struct {
  double* partials[PARTS];
  const double* active;
  void (*poll)(void);
  int slots[PARTS], rows, items, columns;
} domain;
#define SKIPPED(d, column) ((d).active && (d).active[column] == 0)

typedef struct { real v[4]; } real4;

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC11) on the counter (site, draw, step).
INLINE real4 uniforms(uint64 key, unsigned step, unsigned draw, int64 site, const int64* lane_sites) {
  real4 out;
  for (int l = 0; l < WIDTH; l++) {
    const uint64 place = site + lane_sites[l];
    unsigned c0 = place, c1 = place >> 32, c2 = draw, c3 = step, k0 = key, k1 = key >> 32;
    UNROLLED
    for (int round = 0; round < 10; round++) {
      const uint64 first = 0xD2511F53ull * c0, second = 0xCD9E8D57ull * c2;
      c0 = (second >> 32) ^ c1 ^ k0, c1 = second;
      c2 = (first >> 32) ^ c3 ^ k1, c3 = first;
      k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
    }
    const unsigned words[4] = {c0, c1, c2, c3};
    for (int i = 0; i < 4; i++) LANE(out.v[i], l) = (words[i] + 0.5) / 4294967296.0;
  }
  return out;
}
