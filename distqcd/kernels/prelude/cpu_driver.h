#if FOLD
void run(const arguments* a, const domain* d) {
  poll = d->poll;
  for (int column = 0; column < d->columns; column++) {
    double sums[SUMS * NUMBERS] = {0};
    for (int k = 0; k < SUMS; k++)
      for (int part = 0; part < PARTS; part++)
        for (int i = 0; i < d->slots[part]; i++) {
          const double* term = d->partials[part] + (((int64)column * SUMS + k) * d->slots[part] + i) * NUMBERS;
#if NUMBERS > 1
          merge(sums + k * NUMBERS, term);
#else
          sums[k] += *term;
#endif
        }
    body(a, 0, 0, column, 0, sums);
  }
}
#else
// All columns pass over one run of sites before the next, so that its links stay in the cache.
enum { RUN = LANES < 8 ? 128 : 16 };

#if NUMBERS > 1
__attribute__((optimize("O3"), noinline))
static void merge_run(double* totals, double (*terms)[LANES], int count) {
  int exponents[LANES] = {0};
  double sums[BINNED][LANES] = {0}, scales[LANES];
  for (int i = 0; i < count; i++)
    for (int l = 0; l < LANES; l++) {
      const int exponent = exponent_of(terms[i][l]);
      exponents[l] = exponent > exponents[l] ? exponent : exponents[l];
    }
  for (int l = 0; l < LANES; l++) scales[l] = 1 / (sums[0][l] = unit_for(exponents[l]));
  for (int i = 0; i < count; i++)
    for (int l = 0; l < LANES; l++) {
      double rest = terms[i][l] * scales[l];
      UNROLLED for (int k = 1; k < BINNED; k++) sums[k][l] += take_piece(&rest);
    }
  ROLLED for (int l = 0; l < LANES; l++)
    merge(totals + l * BINNED, (double[]){sums[0][l], sums[1][l], sums[2][l], sums[3][l], sums[4][l]});
}
#endif

void run(const arguments* __restrict__ a, const domain* __restrict__ d) {
  poll = d->poll;
  const int64 slots = (int64)d->rows * LANES * NUMBERS;
  if (SUMS) __builtin_memset(d->partials[0], 0, sizeof(double) * d->columns * SUMS * slots);
  for (int row = 0; row < d->rows; row++) {
    if (poll && row) poll();
    for (int first = 0; first < d->items; first += RUN)
      for (int column = 0; column < d->columns; column++) {
        if (SKIPPED(*d, column)) continue;
        const int count = d->items - first < RUN ? d->items - first : RUN;
        double* const totals = d->partials[0] + column * SUMS * slots + row * LANES * NUMBERS;
#if NUMBERS > 1
        double terms[SUMS][RUN][LANES];
#endif
        for (int i = 0; i < count; i++)
          ROLLED for (int lane = 0; lane < LANES; lane += WIDTH) {
            real sums[SUMS + 1] = {0};
            body(a, row, first + i, column, lane, sums);
            UNROLLED for (int k = 0; k < SUMS; k++)
#if NUMBERS > 1
              keep(&terms[k][i][lane], sums[k]);
#else
              accumulate(totals + k * slots + lane, sums[k]);
#endif
          }
#if NUMBERS > 1
        for (int k = 0; k < SUMS; k++) merge_run(totals + k * slots, terms[k], count);
#endif
      }
  }
  if (STREAMS) FENCE();
}
#endif
