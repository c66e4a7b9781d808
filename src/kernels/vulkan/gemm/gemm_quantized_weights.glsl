// Loads gemm.comp's tile of quantized weights, which are expanded only into shared memory.

#include "quantized_weights.glsl"

const uint STEP_OCTETS = STEP * UNIT / 8;
const uint TILE_FETCHES = STEP_OCTETS * TILE_COLUMNS / 4;
const uint WEIGHT_LOADS = (TILE_FETCHES + THREADS - 1) / THREADS;
// Four octets of two quads fall into different banks of shared memory.
const uint OCTET_RUN = STEP_OCTETS < 4 ? STEP_OCTETS : 4;

uint first_quad;
Octets fetched_weights[STAGES][WEIGHT_LOADS];

uint fetch_number(uint load) { return thread_index() + load * THREADS; }
bool has_fetch(uint load) { return TILE_FETCHES >= THREADS || fetch_number(load) < TILE_FETCHES; }
uint quad_of(uint load) { return fetch_number(load) / OCTET_RUN % (TILE_COLUMNS / 4); }
uint octet_of(uint load) {
  return fetch_number(load) / (OCTET_RUN * TILE_COLUMNS / 4) * OCTET_RUN + fetch_number(load) % OCTET_RUN;
}

void start_weights(uint first_column, uint matrix) { first_quad = first_column / 4; }

// Past the depth the input is zero, so any weights will do.
void fetch_weights(uint step, uint place) {
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    if (!has_fetch(i)) continue;
    uint octet = step * STEP_OCTETS + octet_of(i);
    fetched_weights[place][i] = fetch_octets(min(first_quad + quad_of(i), (columns - 1) / 4),
                                             EVEN ? octet : min(octet, (depth - 1) / 8));
  }
}

#ifdef HALF
void put_octets(uint quad, uint octet, Octets octets) {
  UNROLL for (uint c = 0; c < 4; ++c) put_unit(line_of_column(4 * quad + c), octet, half_values(octets, c));
}
#else
void put_octets(uint quad, uint octet, Octets octets) {
  vec4 offsets = zero_offsets(octets);
  UNROLL for (uint unit = 0; unit < 2; ++unit) {
    mat4 values;
    UNROLL for (uint k = 0; k < 4; ++k) values[k] =
        (centred_values(octets, 4 * unit + k) - offsets) * scales_of(octets);
    values = transpose(values);
    UNROLL for (uint c = 0; c < 4; ++c) {
      put_unit(line_of_column(4 * quad + c), 2 * octet + unit, floatBitsToUint(values[c]));
    }
  }
}
#endif

void put_weights(uint place) {
  UNROLL for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    if (has_fetch(i)) put_octets(quad_of(i), octet_of(i), fetched_weights[place][i]);
  }
}
