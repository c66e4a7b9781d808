// Cuts a tensor of [samples, rows, channels, length] into parts, so that any shape fills the device.
// A team of WIDTH * LANES threads takes one part of one column, a run of four floats at a time. With
// ACROSS, the length is 1, a column is WIDTH runs of channels and LANES threads share its rows. Without,
// a column is one channel.

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const bool ACROSS = false;
layout(constant_id = 4) const uint WIDTH = 1;
layout(constant_id = 5) const uint LANES = 1;

const uint BATCH = 4;  // Runs that a thread loads before it uses any.

layout(push_constant) uniform Parameters {
  uint samples, rows, channels, row_length, row_runs, row_runs_inverse, columns, parts, part_runs;
};

#include "float_runs.glsl"

FLOAT_INPUT(1, source)

struct Share {
  uint sample_index, part, channel;
  uint start;       // Of the sample's first value in that channel.
  uint first, end;  // The thread's runs, which are LANES apart.
  bool exists;      // Surplus threads have no runs, but must still reach the barriers.
};

Share find_share() {
  uint team = group_index() * (THREADS / (WIDTH * LANES)) + thread_index() / (WIDTH * LANES);
  // Neighbouring teams take neighbouring memory.
  uint column = ACROSS ? team % columns : team / parts % columns;
  Share share;
  share.sample_index = team / (parts * columns);
  share.part = ACROSS ? team / columns % parts : team % parts;
  share.channel = ACROSS ? (column * WIDTH + thread_index() % WIDTH) * 4 : column;
  share.exists = share.sample_index < samples && share.channel < channels;
  share.start = share.exists ? (share.sample_index * rows * channels + share.channel) * row_length : 0;
  share.first = share.part * part_runs + thread_index() / WIDTH % LANES;
  share.end = share.exists ? min(rows * row_runs, (share.part + 1) * part_runs) : 0;
  return share;
}

// `count` is 0 past the share's end.
void locate(Share share, uint run, out uint first, out uint count) {
  uint row = ACROSS ? run : quotient(run, row_runs, row_runs_inverse);
  uint position = ACROSS ? 0 : (run - row * row_runs) * 4;
  first = share.start + row * channels * row_length + position;
  count = run >= share.end ? 0 : ACROSS ? channels - share.channel : row_length - position;
}
