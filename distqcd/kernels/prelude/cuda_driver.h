INLINE real warp_sum(real x) {
  UNROLLED for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

#if FOLD
// One block of 32 warps per column.
extern "C" __global__ void __launch_bounds__(1024) run(const arguments a, const domain d) {
  __shared__ double of_warp[SUMS][32];
  const int column = blockIdx.x, lane = threadIdx.x % 32;
  double sums[SUMS] = {};
  UNROLLED for (int part = 0; part < PARTS; part++)
    for (int i = threadIdx.x; i < d.slots[part]; i += 1024)
      UNROLLED for (int k = 0; k < SUMS; k++)
        sums[k] += d.partials[part][((int64)column * SUMS + k) * d.slots[part] + i];
  UNROLLED for (int k = 0; k < SUMS; k++) {
    const double sum = warp_sum(sums[k]);
    if (lane == 0) of_warp[k][threadIdx.x / 32] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  UNROLLED for (int k = 0; k < SUMS; k++) sums[k] = warp_sum(of_warp[k][lane]);
  if (lane == 0) body(&a, 0, 0, column, 0, sums);
}
#else
// A warp always holds the same 32 items of a row, so the tiling cannot change a sum's bits.
// tiling.py describes the order in which blocks visit the warps.
struct divisor { int value; unsigned multiplier; int shift; };
struct tiling { divisor y_tiles, t_tiles; int y_bits, z_bits, t_bits, slab_tiles, pitch, warps; };

extern "C" __global__ void run(const arguments a, const domain d, const tiling s) {
  const int z_tile = DIVIDE(blockIdx.y, s.y_tiles.multiplier, s.y_tiles.shift);
  const int slab = DIVIDE(blockIdx.z, s.t_tiles.multiplier, s.t_tiles.shift);
  const int y_tile = blockIdx.y - z_tile * s.y_tiles.value;
  const int t_tile = blockIdx.z - slab * s.t_tiles.value;
  const int zt = threadIdx.y >> s.y_bits, t = zt >> s.z_bits;
  const int y = (y_tile - zt) * (1 << s.y_bits) + threadIdx.y;
  const int z = (slab * s.slab_tiles + z_tile - t) * (1 << s.z_bits) + zt;
  const int row = (t_tile << s.t_bits) + t, warp = z * s.pitch + y;
  const int item = 32 * warp + threadIdx.x, column = blockIdx.x * blockDim.z + threadIdx.z;
  if (y >= s.pitch || warp >= s.warps || row >= d.rows || column >= d.columns) return;
  if (SKIPPED(d, column)) return;
  real sums[SUMS + 1] = {};
  if (item < d.items) body(&a, row, item, column, 0, sums);
  UNROLLED for (int k = 0; k < SUMS; k++) {
    const real sum = warp_sum(sums[k]);
    if (threadIdx.x == 0)
      d.partials[0][(((int64)column * SUMS + k) * d.rows + row) * s.warps + warp] = sum;
  }
}
#endif
