// Steps of a recurrent layer; see ir/recurrence.h. A workgroup takes one sequence, whose state it keeps in
// shared memory. It starts from the given state, or else from what an earlier dispatch has left in the
// output.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const uint CELL = 0;
layout(constant_id = 3) const uint SIZE = 1;
layout(constant_id = 4) const uint WIDTH = 1;   // Of all gates.
layout(constant_id = 5) const uint SLICES = 1;  // The threads that share a column of the weights.
layout(constant_id = 6) const uint RUN = 1;     // Loads in flight. With SLICES, it divides SIZE.

layout(push_constant) uniform Parameters { uint first_step, end_step, batch, has_bias, has_live; };

layout(binding = 0) buffer States { float states[]; };
layout(binding = 1) readonly buffer Input { float source[]; };
layout(binding = 2) readonly buffer Weights { float weights[]; };
layout(binding = 3) readonly buffer Bias { float bias[]; };
layout(binding = 4) readonly buffer Hidden { float first_hidden[]; };
layout(binding = 5) readonly buffer Cell { float first_cell[]; };
layout(binding = 6) readonly buffer Live { float live[]; };

shared float hidden[SIZE], cells[SIZE], products[SLICES * WIDTH];

void multiply() {
  for (uint item = thread_index(); item < SLICES * WIDTH; item += THREADS) {
    uint column = item % WIDTH, first = item / WIDTH * (SIZE / SLICES);
    float sum = has_bias != 0 && item < WIDTH ? bias[column] : 0.0;
    ROLLED for (uint k = first; k < first + SIZE / SLICES; k += RUN) {
      UNROLL for (uint i = 0; i < RUN; ++i) sum = fma(hidden[k + i], weights[(k + i) * WIDTH + column], sum);
    }
    products[item] = sum;
  }
}

void update(uint line, uint i) {
  vec4 x = vec4(0), recurred = vec4(0);
  UNROLL for (uint gate = 0; gate < WIDTH / SIZE; ++gate) {
    x[gate] = source[line * WIDTH + gate * SIZE + i];
    UNROLL for (uint slice = 0; slice < SLICES; ++slice) recurred[gate] +=
        products[slice * WIDTH + gate * SIZE + i];
  }
  vec4 gates = x + recurred;
  if (CELL == RecurrentCell_Plain) {
    hidden[i] = hyperbolic_tangent(gates.x);
  } else if (CELL == RecurrentCell_Gated) {
    float kept = sigmoid(gates.x);
    hidden[i] = (1.0 - kept) * hyperbolic_tangent(x.z + sigmoid(gates.y) * recurred.z) + kept * hidden[i];
  } else {
    cells[i] = sigmoid(gates.z) * cells[i] + sigmoid(gates.x) * hyperbolic_tangent(gates.w);
    hidden[i] = sigmoid(gates.y) * hyperbolic_tangent(cells[i]);
  }
}

uint place(uint row, uint i) { return (row * batch + group_index()) * SIZE + i; }

void main() {
  if (group_index() >= batch) return;
  for (uint i = thread_index(); i < SIZE; i += THREADS) {
    hidden[i] = first_step == 0 ? first_hidden[place(0, i)] : states[place(first_step + 1, i)];
    cells[i] = first_step == 0 ? first_cell[place(0, i)] : states[place(0, i)];
    if (first_step == 0) states[place(1, i)] = hidden[i];
  }
  ROLLED for (uint t = first_step; t < end_step; ++t) {
    barrier();
    multiply();
    barrier();
    uint line = t * batch + group_index();
    for (uint i = thread_index(); i < SIZE; i += THREADS) {
      if (has_live == 0 || live[line] != 0.0) update(line, i);
      states[place(t + 2, i)] = hidden[i];
    }
  }
  for (uint i = thread_index(); i < SIZE; i += THREADS) states[place(0, i)] = cells[i];
}
