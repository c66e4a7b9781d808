// A thread finds one channel of one bin, and its neighbours the next channels. The samples are those of
// ir/roi_taps.h.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const bool LARGEST = false;

layout(push_constant) uniform Parameters {
  uvec2 size, bins;  // Down, then across.
  uint count, image_count, channels, given_samples, centred;
  float scale;
};

layout(binding = 0) writeonly buffer Output { float results[]; };
layout(binding = 1) readonly buffer Images { float pixels[]; };
layout(binding = 2) readonly buffer Boxes { float boxes[]; };
layout(binding = 3) readonly buffer Numbers { uint image_numbers[]; };

struct Axis {
  float edge, width, samples;
  float first, count;  // Of the samples that may be inside.
  uint size;
};

Axis axis_of(uint box, uint axis, uint bin) {
  float offset = centred != 0 ? 0.5 : 0.0;
  precise float start = boxes[4 * box + 1 - axis] * scale - offset;
  precise float extent = boxes[4 * box + 3 - axis] * scale - offset - start;
  float width = divide(centred != 0 ? extent : keep_nan(extent, max(extent, 1.0)), float(bins[axis]));
  precise float edge = start + float(bin) * width;
  float samples = given_samples > 0 ? float(given_samples) : is_nan(width) ? 0.0 : max(ceil(width), 0.0);
  if (!is_finite(edge) || !is_finite(width)) return Axis(0.0, 0.0, samples, 0.0, 0.0, size[axis]);
  float first =
      given_samples > 0 || samples < 2.0 ? 0.0 : max(floor((-1.0 - edge) / (width / samples)) - 1.0, 0.0);
  float most = given_samples > 0 ? samples : 2.0 * float(size[axis]) + 8.0;
  return Axis(edge, width, samples, first, min(samples - first, most), size[axis]);
}

// Whether the sample is inside. If so, its two pixels and their weights.
bool find_sample(Axis axis, float i, out uvec2 at, out vec2 weights) {
  precise float position = axis.edge + divide((axis.first + i + 0.5) * axis.width, axis.samples);
  float inside = clamp(position, 0.0, max(float(axis.size) - 1.0, 0.0));
  at = min(uvec2(inside) + uvec2(0, 1), axis.size - 1);
  weights = vec2(1.0 - (inside - float(at.x)), inside - float(at.x));
  return axis.size > 0 && position >= -1.0 && position <= float(axis.size);
}

float combine(float total, float term) {
  return LARGEST ? (is_nan(term) || is_below(total, term) ? term : total) : total + term;
}

void main() {
  uint index = global_index();
  if (index >= count) return;
  uint channel = index % channels, bin = index / channels % (bins.x * bins.y);
  uint box = index / channels / (bins.x * bins.y), image = image_numbers[box];
  Axis down = axis_of(box, 0, bin / bins.y), across = axis_of(box, 1, bin % bins.y);

  float total = LARGEST ? -INFINITY : 0.0, inside = 0.0;
  uvec2 rows, columns;
  vec2 row_weights, column_weights;
  for (float y = 0.0; y < down.count && image < image_count; ++y) {
    if (!find_sample(down, y, rows, row_weights)) continue;
    float of_row = LARGEST ? -INFINITY : 0.0;
    for (float x = 0.0; x < across.count; ++x) {
      if (!find_sample(across, x, columns, column_weights)) continue;
      ++inside;
      UNROLL for (uint i = 0; i < 4; ++i) {
        float pixel = pixels[((image * size.x + rows[i / 2]) * size.y + columns[i % 2]) * channels + channel];
        of_row = combine(of_row, pixel * (row_weights[i / 2] * column_weights[i % 2]));
      }
    }
    total = combine(total, of_row);
  }
  float samples = down.samples * across.samples;
  if (LARGEST && inside < samples) total = combine(total, 0.0);
  results[(box * channels + channel) * bins.x * bins.y + bin] = inside == 0.0 ? 0.0
                                                                : LARGEST     ? total
                                                                              : total / samples;
}
