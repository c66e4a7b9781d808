// Loads gemm.comp's tile of the weights that pack_weights.comp has laid out. Those that are stored narrower
// than they are multiplied are widened only into shared memory.

INPUT_TENSOR(4, weights)
#ifdef INTEGER
layout(binding = 5) readonly buffer ColumnSums { ivec4 column_sums[]; };
#endif

const uint WEIGHT_LOADS = (TILE_COLUMNS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;
const uint WEIGHT_BYTES = WEIGHT_TYPE == DType_F32 ? 4 : WEIGHT_TYPE == DType_I8 ? 1 : 2;
const uint STORED_WORDS = UNIT * WEIGHT_BYTES / 4;  // Of a unit.

uint column_starts[WEIGHT_LOADS];
float column_zeros[WEIGHT_LOADS];
uvec4 fetched_weights[STAGES][WEIGHT_LOADS];

void start_weights(uint first_column, uint matrix) {
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    uint column = min(first_column + line_of_load(i), columns - 1);
    column_starts[i] = (matrix * columns + column) * ceil_div(depth * WEIGHT_BYTES, 16) * (4 / STORED_WORDS);
    if (WEIGHT_BYTES == 1 && UNIT < 16)
      column_zeros[i] =
          channel_table[matrix % groups * ceil_div(columns, 4) + column / 4].zero_point[column % 4];
  }
}

void fetch_weights(uint step, uint place) {
  uint unit = step * STEP + thread_index() % STEP;
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    bool present = (EVEN || unit * UNIT < depth) && has_line(i, TILE_COLUMNS);
    uint at = column_starts[i] + unit;
    if (STORED_WORDS == 4) fetched_weights[place][i] = present ? weights_quads[at] : uvec4(0);
    if (STORED_WORDS == 2) fetched_weights[place][i].xy = present ? weights_pairs[at] : uvec2(0);
    if (STORED_WORDS == 1) fetched_weights[place][i].x = present ? weights_words[at] : 0;
  }
}

uvec4 floats_of_bytes(uint word, float zero) {
  return floatBitsToUint(vec4(ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24) - zero);
}

void put_weights(uint place) {
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    uvec4 unit = fetched_weights[place][i];
    if (UNIT == 4 && WEIGHT_BYTES == 2) unit = floatBitsToUint(widen_four(WEIGHT_TYPE, unit.xy));
    if (UNIT == 4 && WEIGHT_BYTES == 1) unit = floats_of_bytes(unit.x, column_zeros[i]);
    if (UNIT == 8 && WEIGHT_BYTES == 1)
      unit = uvec4(to_halves(floats_of_bytes(unit.x, column_zeros[i])),
                   to_halves(floats_of_bytes(unit.y, column_zeros[i])));
    if (has_line(i, TILE_COLUMNS)) put_unit(line_of_column(line_of_load(i)), thread_index() % STEP, unit);
  }
}
