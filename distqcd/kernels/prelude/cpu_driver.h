#if FOLD
void run(const arguments* a, const domain* d) {
  poll = d->poll;
  for (int column = 0; column < d->columns; column++) {
    double sums[SUMS] = {0};
    for (int k = 0; k < SUMS; k++)
      for (int part = 0; part < PARTS; part++)
        for (int i = 0; i < d->slots[part]; i++)
          sums[k] += d->partials[part][((int64)column * SUMS + k) * d->slots[part] + i];
    body(a, 0, 0, column, 0, sums);
  }
}
#else
// All columns pass over one run of sites before the next, so that its links stay in the cache.
enum { RUN = LANES < 8 ? 128 : 16 };

void run(const arguments* __restrict__ a, const domain* __restrict__ d) {
  poll = d->poll;
  const int64 slots = (int64)d->rows * LANES;
  if (SUMS) __builtin_memset(d->partials[0], 0, sizeof(double) * d->columns * SUMS * slots);
  for (int row = 0; row < d->rows; row++) {
    if (poll && row) poll();
    for (int first = 0; first < d->items; first += RUN)
      for (int column = 0; column < d->columns; column++) {
        if (SKIPPED(*d, column)) continue;
        for (int item = first; item < first + RUN && item < d->items; item++)
          ROLLED for (int lane = 0; lane < LANES; lane += WIDTH) {
            real sums[SUMS + 1] = {0};
            body(a, row, item, column, lane, sums);
            UNROLLED for (int k = 0; k < SUMS; k++)
              accumulate(d->partials[0] + (column * SUMS + k) * slots + row * LANES + lane, sums[k]);
          }
      }
  }
  if (STREAMS) FENCE();
}
#endif
