// Swaps the last two axes of 32-bit elements through shared memory, so that both reads and writes
// are of neighbours.
#version 450
#include "common.glsl"

layout(push_constant) uniform Parameters {
  uint batches, rows, columns;  // Of the output.
  uint first, batch_stride, column_stride;
};

layout(binding = 0) writeonly buffer Output { uint destination[]; };
layout(binding = 1) readonly buffer Input { uint source[]; };

const uint SIDE = 32;
shared uint tile[SIDE][SIDE + 1];

void main() {
  uint across = ceil_div(columns, SIDE), down = ceil_div(rows, SIDE);
  uint left = group_index() % across * SIDE;
  uint top = group_index() / across % down * SIDE;
  uint batch = group_index() / across / down;
  if (batch >= batches) return;

  uint lane = thread_index() % SIDE;
  for (uint i = thread_index() / SIDE; i < SIDE; i += THREADS / SIDE) {
    if (top + lane < rows && left + i < columns) {
      tile[i][lane] = source[first + batch * batch_stride + (left + i) * column_stride + top + lane];
    }
  }
  barrier();
  for (uint i = thread_index() / SIDE; i < SIDE; i += THREADS / SIDE) {
    if (top + i < rows && left + lane < columns) {
      destination[(batch * rows + top + i) * columns + left + lane] = tile[lane][i];
    }
  }
}
