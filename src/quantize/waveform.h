#pragma once

#include <span>

namespace nybble::quantize {

// How far apart two sounds are to the ear, as the power of the difference over that of `expected`. It
// compares the loudness of each octave over time, so a change of phase or of pace costs nothing.
double waveform_noise(std::span<const float> actual, std::span<const float> expected);

}  // namespace nybble::quantize
