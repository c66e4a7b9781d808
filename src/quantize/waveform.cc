#include "quantize/waveform.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

namespace nybble::quantize {
namespace {

constexpr size_t kOctaves = 8;
constexpr size_t kShortestFrame = 512;
constexpr size_t kMostFrames = 1024;

using Frame = std::array<double, kOctaves>;

// The bands are those of a Haar wavelet. Loudness goes as about the fourth root of power.
std::vector<Frame> loudness_of(std::span<const float> sound, size_t frame_size) {
  std::vector<Frame> frames(sound.size() / frame_size + 1);
  std::vector<double> rest(sound.begin(), sound.end());
  for (size_t octave = 0; octave < kOctaves; ++octave, rest.resize(rest.size() / 2)) {
    for (size_t i = 0; i < rest.size() / 2; ++i) {
      const double detail = rest[2 * i] - rest[2 * i + 1];
      frames[(i << (octave + 1)) / frame_size][octave] += detail * detail;
      rest[i] = (rest[2 * i] + rest[2 * i + 1]) / std::numbers::sqrt2;
    }
  }
  for (Frame& frame : frames) {
    for (double& power : frame) power = std::sqrt(std::sqrt(power));
  }
  return frames;
}

double frame_distance(const Frame& a, const Frame& b) {
  double sum = 0;
  for (size_t octave = 0; octave < kOctaves; ++octave)
    sum += (a[octave] - b[octave]) * (a[octave] - b[octave]);
  return sum;
}

}  // namespace

double waveform_noise(std::span<const float> actual, std::span<const float> expected) {
  const size_t frame_size = std::max(kShortestFrame, std::max(actual.size(), expected.size()) / kMostFrames);
  const std::vector<Frame> heard = loudness_of(actual, frame_size);
  // Dynamic time warping: the least distance to each prefix of `heard`.
  std::vector<double> least(heard.size() + 1, HUGE_VAL);
  least[0] = 0;
  double power = 0;
  for (const Frame& frame : loudness_of(expected, frame_size)) {
    power += frame_distance(frame, {});
    std::vector<double> next(least.size(), HUGE_VAL);
    for (size_t i = 0; i < heard.size(); ++i)
      next[i + 1] = frame_distance(frame, heard[i]) + std::min({least[i], least[i + 1], next[i]});
    least = std::move(next);
  }
  return least.back() == 0 ? 0 : least.back() / power;
}

}  // namespace nybble::quantize
