// The multiplication of gemm.comp where a warp is a subgroup, and a fragment a cooperative matrix.

#ifdef INTEGER
#define Operand int8_t
#define Sum int32_t
#else
#define Operand Half
#define Sum float
#endif
const uint FRAGMENT_K = FRAGMENT_BYTES * UNIT / 16;
const uint FRAGMENT_SLOTS = FRAGMENT_BYTES * SPREAD / 16;
#define InputFragment coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define WeightFragment coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define SumFragment coopmat<Sum, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

SumFragment sums[TILES_M][TILES_N];

uint warp_n() { return gl_SubgroupID % WARPS_N; }
uint warp_m() { return gl_SubgroupID / WARPS_N % WARPS_M; }
uint warp_slice() { return gl_SubgroupID / (WARPS_N * WARPS_M) % SLICES; }

uint line_of_column(uint column) { return TILE_ROWS + column; }

void clear_sums() {
  UNROLL for (uint i = 0; i < TILES_M; ++i) {
    UNROLL for (uint j = 0; j < TILES_N; ++j) sums[i][j] = SumFragment(0);
  }
}

void multiply() {
  UNROLL for (uint k = 0; k < STEP * 16 / FRAGMENT_BYTES / SLICES; ++k) {
    uint start = (k * SLICES + warp_slice()) * FRAGMENT_SLOTS;
    WeightFragment b[TILES_N];
    UNROLL for (uint j = 0; j < TILES_N; ++j) {
      coopMatLoad(b[j], slots, start + line_of_column((j * WARPS_N + warp_n()) * FRAGMENT_N) * PITCH, PITCH,
                  gl_CooperativeMatrixLayoutColumnMajor);
    }
    UNROLL for (uint i = 0; i < TILES_M; ++i) {
      InputFragment a;
      coopMatLoad(a, slots, start + (i * WARPS_M + warp_m()) * FRAGMENT_M * PITCH, PITCH,
                  gl_CooperativeMatrixLayoutRowMajor);
      UNROLL for (uint j = 0; j < TILES_N; ++j) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
    }
  }
}

void put_sums(uint band) {
  uint start = (warp_slice() * BAND_ROWS + warp_m() * FRAGMENT_M) * SUMS_PITCH;
  UNROLL for (uint i = 0; i < TILES_M; ++i) {
    if (i != band) continue;
    UNROLL for (uint j = 0; j < TILES_N; ++j) {
      coopMatStore(sums[i][j], slots, start + (j * WARPS_N + warp_n()) * FRAGMENT_N / 4, SUMS_PITCH,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
  }
}
