// The multiplication of gemm.comp where a warp is a thread, and a fragment one row of four columns.

Sums sums[TILES_M][TILES_N];

// Threads that read the same slot, in pairs, take half the time on NVIDIA's GPUs. So both operands have that.
const uint PAIR = WARPS_M > 1 ? 2 : 1;
uint warp_n() { return thread_index() / PAIR % WARPS_N; }
uint warp_m() { return thread_index() / (PAIR * WARPS_N) * PAIR % WARPS_M + thread_index() % PAIR; }
uint warp_slice() { return thread_index() / (WARPS_N * WARPS_M); }

// Columns are reordered so that neighbouring threads read neighbouring lines.
uint line_of_column(uint column) { return TILE_ROWS + column % 4 * (TILE_COLUMNS / 4) + column / 4; }

#ifdef INTEGER
int add_products(int sum, uvec4 a, uvec4 b) {
  UNROLL for (uint i = 0; i < 4; ++i) {
#ifdef DOT
    sum += MIXED_DOT ? dotPacked4x8EXT(int(b[i]), a[i]) : dotPacked4x8EXT(int(a[i]), int(b[i]));
#else
    UNROLL for (int bit = 0; bit < 32; bit += 8) {
      sum += bitfieldExtract(int(a[i]), bit, 8) * bitfieldExtract(int(b[i]), bit, 8);
    }
#endif
  }
  return sum;
}
#else
float add_products(float sum, uvec4 a, uvec4 b) {
  UNROLL for (uint i = 0; i < 4; ++i) sum = fma(uintBitsToFloat(a[i]), uintBitsToFloat(b[i]), sum);
  return sum;
}
#endif

void clear_sums() {
  UNROLL for (uint i = 0; i < TILES_M; ++i) {
    UNROLL for (uint j = 0; j < TILES_N; ++j) sums[i][j] = Sums(0);
  }
}

void multiply_unit(uint start) {
  uvec4 a[TILES_M];
  UNROLL for (uint i = 0; i < TILES_M; ++i) a[i] = slots[start + (i * WARPS_M + warp_m()) * PITCH];
  UNROLL for (uint j = 0; j < TILES_N; ++j) {
    UNROLL for (uint c = 0; c < 4; ++c) {
      uvec4 b = slots[start + line_of_column((j * WARPS_N + warp_n()) * 4 + c) * PITCH];
      UNROLL for (uint i = 0; i < TILES_M; ++i) sums[i][j][c] = add_products(sums[i][j][c], a[i], b);
    }
  }
}

void multiply() {
  const uint AT_ONCE = UNROLLS ? STEP / SLICES : 1;
  ROLLED for (uint first = 0; first < STEP / SLICES; first += AT_ONCE) {
    UNROLL for (uint k = 0; k < AT_ONCE; ++k) multiply_unit((first + k) * SLICES + warp_slice());
  }
}

void put_sums(uint band) {
  uint start = (warp_slice() * BAND_ROWS + warp_m()) * SUMS_PITCH + warp_n();
  UNROLL for (uint j = 0; j < TILES_N; ++j) {
    Sums chosen = sums[0][j];
    UNROLL for (uint i = 1; i < TILES_M; ++i) chosen = i == band ? sums[i][j] : chosen;
#ifdef INTEGER
    slots[start + j * WARPS_N] = uvec4(chosen);
#else
    slots[start + j * WARPS_N] = floatBitsToUint(chosen);
#endif
  }
}
