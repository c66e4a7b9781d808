#pragma once

#include "quantize/static_model.h"

namespace nybble::quantize {

// The input of a product with weights, and the axis that it sums over.
using Channels = std::pair<std::string, int>;

std::optional<Channels> channels_of(const StaticModel& model, size_t layer);

// The inputs of the chosen products that should lose clearly less if they are smoothed.
std::map<std::string, Activation> choose_smoothings(const StaticModel& model, const std::vector<bool>& chosen,
                                                    const std::map<Channels, ChannelMoments>& moments);

}  // namespace nybble::quantize
