INLINE real warp_sum(real x) {
  UNROLLED for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

#if FOLD && NUMBERS > 1
// One block per column, whose 32 warps are dealt out to the sums.
extern "C" __global__ void __launch_bounds__(1024) run(const arguments a, const domain d) {
  __shared__ double of_warp[32][BINNED];
  enum { SHARE = 32 / SUMS };
  const int column = blockIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  double total[BINNED] = {}, other[BINNED];
  if (warp < SHARE * SUMS)
    UNROLLED for (int part = 0; part < PARTS; part++)
      for (int i = warp / SUMS * 32 + lane; i < d.slots[part]; i += 32 * SHARE)
        merge(total, d.partials[part] + (((int64)column * SUMS + warp % SUMS) * d.slots[part] + i) * BINNED);
  ROLLED for (int distance = 16; distance; distance /= 2) {
    UNROLLED for (int k = 0; k < BINNED; k++) other[k] = __shfl_xor_sync(~0u, total[k], distance);
    merge(total, other);
  }
  if (lane == 0) UNROLLED for (int k = 0; k < BINNED; k++) of_warp[warp][k] = total[k];
  __syncthreads();
  if (warp) return;
  if (lane < SUMS)
    ROLLED for (int i = 1; i < SHARE; i++) merge(of_warp[lane], of_warp[i * SUMS + lane]);
  __syncwarp();
  if (lane == 0) body(&a, 0, 0, column, 0, of_warp[0]);
}
#elif FOLD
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
struct tiling {
  divisor y_tiles, t_tiles;
  int y_bits, z_bits, t_bits, march, slab_tiles, pitch, warps;
};

// Sums GROUP numbers over the warp at once: each step halves the numbers that a lane still carries.
enum { GROUP = SUMS <= 1 ? 1 : SUMS <= 2 ? 2 : SUMS <= 4 ? 4 : SUMS <= 8 ? 8 : SUMS <= 16 ? 16 : 32 };
INLINE real scattered_sum(real* sums) {
  UNROLLED for (int distance = 16; distance; distance /= 2) {
    const int count = GROUP * distance / 32;
    const bool upper = threadIdx.x & distance;
    if (!count) sums[0] += __shfl_xor_sync(~0u, sums[0], distance);
    UNROLLED for (int k = 0; k < count; k++) {
      const real kept = upper ? sums[k + count] : sums[k], sent = upper ? sums[k] : sums[k + count];
      sums[k] = kept + __shfl_xor_sync(~0u, sent, distance);
    }
  }
  return sums[0];
}

#if NUMBERS > 1
#if __CUDA_ARCH__ >= 800
#define OVER_WARP(x, instruction, step) x = instruction(~0u, x)
#else
#define OVER_WARP(x, instruction, step) \
  for (int distance = 16; distance; distance /= 2) { const int y = __shfl_xor_sync(~0u, x, distance); x = step; }
#endif
INLINE void store_binned(double* out, double term) {
  int exponent = exponent_of(term);
  OVER_WARP(exponent, __reduce_max_sync, max(exponent, y));
  double_bits unit = {unit_for(exponent)}, scale;
  scale.bits = (2046ll << 52) - unit.bits;
  double rest = term * scale.value;
  int kept = 0;
  UNROLLED for (int k = 1; k < BINNED; k++) {
    int piece = (int)take_piece(&rest);
    OVER_WARP(piece, __reduce_add_sync, piece + y);
    kept = threadIdx.x == k ? piece : kept;
  }
  if (threadIdx.x < BINNED) out[threadIdx.x] = threadIdx.x ? kept : unit.value;
}
#endif

extern "C" __global__ void run(const arguments a, const domain d, const tiling s) {
  const int z_tile = DIVIDE(blockIdx.y, s.y_tiles.multiplier, s.y_tiles.shift);
  const int slab = DIVIDE(blockIdx.z, s.t_tiles.multiplier, s.t_tiles.shift);
  const int y_tile = blockIdx.y - z_tile * s.y_tiles.value;
  const int t_tile = blockIdx.z - slab * s.t_tiles.value;
  const int zt = threadIdx.y >> s.y_bits, t = zt >> s.z_bits;
  const int y = (y_tile - zt) * (1 << s.y_bits) + threadIdx.y;
  const int z = (slab * s.slab_tiles + z_tile - t) * (1 << s.z_bits) + zt;
  const int first_row = ((t_tile << s.t_bits) + t) * s.march, warp = z * s.pitch + y;
  const int item = 32 * warp + threadIdx.x, column = blockIdx.x * blockDim.z + threadIdx.z;
  if (y >= s.pitch || warp >= s.warps || first_row >= d.rows || column >= d.columns) return;
  if (SKIPPED(d, column)) return;
  int row = first_row;
  ROLLED do {
    real sums[GROUP] = {};
    if (item < d.items) body(&a, row, item, column, 0, sums);
#if NUMBERS > 1
    UNROLLED for (int k = 0; k < SUMS; k++)
      store_binned(d.partials[0] + ((((int64)column * SUMS + k) * d.rows + row) * s.warps + warp) * BINNED, sums[k]);
#else
    if (SUMS) {
      const real sum = scattered_sum(sums);
      const int k = threadIdx.x / (32 / GROUP);
      if (threadIdx.x % (32 / GROUP) == 0 && k < SUMS)
        d.partials[0][(((int64)column * SUMS + k) * d.rows + row) * s.warps + warp] = sum;
    }
#endif
  } while (MARCHES && ++row < min(first_row + s.march, d.rows));
}
#endif
