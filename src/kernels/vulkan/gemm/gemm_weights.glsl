// Loads gemm.comp's tile of the weights that pack_weights.comp has laid out.

layout(binding = 4) readonly buffer Weights { uvec4 weights[]; };
#ifdef INTEGER
layout(binding = 5) readonly buffer ColumnSums { ivec4 column_sums[]; };
#endif

const uint WEIGHT_LOADS = (TILE_COLUMNS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;

uint column_starts[WEIGHT_LOADS];
uvec4 fetched_weights[STAGES][WEIGHT_LOADS];

void start_weights(uint first_column, uint matrix) {
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    column_starts[i] =
        (matrix * columns + min(first_column + line_of_load(i), columns - 1)) * ceil_div(depth, UNIT);
  }
}

void fetch_weights(uint step, uint place) {
  uint unit = step * STEP + thread_index() % STEP;
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    bool present = (EVEN || unit * UNIT < depth) && has_line(i, TILE_COLUMNS);
    fetched_weights[place][i] = present ? weights[column_starts[i] + unit] : uvec4(0);
  }
}

void put_weights(uint place) {
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    if (has_line(i, TILE_COLUMNS)) {
      put_unit(line_of_column(line_of_load(i)), thread_index() % STEP, fetched_weights[place][i]);
    }
  }
}
