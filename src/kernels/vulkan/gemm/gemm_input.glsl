// Gathers gemm.comp's input tile. A thread loads the same unit of depth for a few rows.

INPUT_TENSOR(3, source)

const uint LINES_AT_ONCE = THREADS / STEP;
const uint INPUT_LOADS = (TILE_ROWS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;
const uint SOURCE_QUADS = UNIT * SOURCE_BYTES / 16;  // Two where float32 becomes float16.
const uint PIECE = PIECE_BYTES / SOURCE_BYTES;       // Elements.

uint row_starts[INPUT_LOADS];  // In pieces.
ivec2 corners[INPUT_LOADS];
uvec4 fetched_input[STAGES][INPUT_LOADS][SOURCE_QUADS];

uint line_of_load(uint load) {
  uint line = thread_index() / STEP;
  // Eight threads store together; with short lines, those four lines apart use different banks.
  if (STEP == 4 && LINES_AT_ONCE >= 8) line = (line & ~7u) | (line & 1) << 2 | (line >> 1 & 3);
  return line + load * LINES_AT_ONCE;
}
bool has_line(uint load, uint lines) {
  return (load + 1) * LINES_AT_ONCE <= lines || line_of_load(load) < lines;
}

#ifndef INTEGER
#define PADDING 0u
#else
layout(binding = 6) readonly buffer InputLevels { float input_scale, input_level_zero; };
#define PADDING (HAS_LEVELS ? uint(input_level_zero) * 0x01010101u : input_padding)
int partial_row_sums[INPUT_LOADS];
shared int row_sums[ROW_SUMS ? TILE_ROWS : 1];

int input_zero() { return int(PADDING ^ input_flip) >> 24; }

int sum_of_bytes(uvec4 signed_bytes) {
  uvec4 bytes = signed_bytes ^ 0x80808080u;
  uvec4 pairs = (bytes & 0x00FF00FFu) + (bytes >> 8 & 0x00FF00FFu);
  uint halves = pairs.x + pairs.y + pairs.z + pairs.w;
  return int((halves & 0xFFFF) + (halves >> 16)) - 16 * 128;
}

void put_row_sums() {
  UNROLL for (uint i = 0; i < INPUT_LOADS; ++i) {
    if (has_line(i, TILE_ROWS)) atomicAdd(row_sums[line_of_load(i)], partial_row_sums[i]);
  }
}
#endif

void start_input(uint first_row, uint batch_start, uint group) {
  UNROLL for (uint i = 0; i < INPUT_LOADS; ++i) {
    uint pixel = min(first_row + line_of_load(i), rows - 1);
    if (!POINTWISE) {
      uint image_start;
      place_window(window, pixel, corners[i], image_start);
      pixel = image_start + pixel_at(window, corners[i]);
    }
    row_starts[i] = ((batch_start + pixel) * groups + group) * (group_channels / PIECE);
#ifdef INTEGER
    partial_row_sums[i] = 0;
    if (ROW_SUMS && thread_index() % STEP == 0 && has_line(i, TILE_ROWS)) row_sums[line_of_load(i)] = 0;
#endif
  }
}

void fetch_input(uint step, uint place) {
  uint k = (step * STEP + thread_index() % STEP) * UNIT;
  uint channel = k;
  ivec2 tap = ivec2(0);
  if (!POINTWISE) {
    uint tap_number = quotient(k, group_channels, group_channels_inverse);
    channel = k - tap_number * group_channels;
    tap.x = int(quotient(tap_number, window.size.y, window_width_inverse));
    tap.y = int(tap_number) - tap.x * window.size.y;
  }

  UNROLL for (uint piece = 0; piece < UNIT / PIECE; ++piece) {
    ivec2 reach = tap * window.dilation;
    uint offset = pixel_at(window, reach) * groups * (group_channels / PIECE) + channel / PIECE;
    uint word = piece * PIECE_BYTES / 4;
    UNROLL for (uint i = 0; i < INPUT_LOADS; ++i) {
      bool present = (EVEN || k + piece * PIECE < depth) && has_line(i, TILE_ROWS);
      bool inside = POINTWISE || is_inside(window, corners[i] + reach);
      present = present && inside;
      uint at = row_starts[i] + offset;
      if (PIECE_BYTES == 16) {
        fetched_input[place][i][word / 4] = present ? source_quads[at] : uvec4(PADDING);
      } else if (PIECE_BYTES == 4) {
        fetched_input[place][i][word / 4][word % 4] = present ? source_words[at] : PADDING;
      } else {
        uint bits = present ? source_one(PIECE_BYTES, at).x : PADDING & 255,
             shift = piece * PIECE_BYTES % 4 * 8;
        if (shift != 0) bits = fetched_input[place][i][0][word] | bits << shift;
        fetched_input[place][i][0][word] = bits;
      }
    }
    channel += PIECE;
    if (!POINTWISE && channel == group_channels) {
      channel = 0;
      tap = tap.y + 1 == window.size.y ? ivec2(tap.x + 1, 0) : ivec2(tap.x, tap.y + 1);
    }
  }
}

void put_input(uint place) {
  UNROLL for (uint i = 0; i < INPUT_LOADS; ++i) {
    uvec4 unit = fetched_input[place][i][0];
#if defined(INTEGER)
    unit ^= input_flip;
    if (ROW_SUMS) partial_row_sums[i] += sum_of_bytes(unit) - 16 * input_zero();
    if (MIXED_DOT) unit ^= 0x80808080u;
#elif defined(HALF)
    if (SOURCE_QUADS == 2)
      unit = uvec4(to_halves(unit), to_halves(fetched_input[place][i][SOURCE_QUADS - 1]));
#endif
    if (has_line(i, TILE_ROWS)) put_unit(line_of_load(i), thread_index() % STEP, unit);
  }
}
