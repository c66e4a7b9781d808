// Chooses what static_int8 leaves in float.
#pragma once

#include "quantize/judge.h"
#include "quantize/static_model.h"

namespace nybble::quantize {

constexpr double kNoiseGoal = 1e-3;  // 30 dB.
constexpr double kPoorNoise = 0.03;  // 15 dB. Until it is below this, speed comes second.

// The activations whose rounding no sizeable integer product needs.
Spared needless_roundings(const StaticModel& model);

// Measures what each rounding costs, and adds to `spared` those that cost most for the speed that they bring.
// `noise` is that of the model as it stands. Fills in the layers' `damage`.
void spare_culprits(const StaticModel& model, const Judge& judge, const Options& options, double noise,
                    double own_noise, std::vector<Layer>& layers, Spared& spared);

}  // namespace nybble::quantize
