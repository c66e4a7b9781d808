#include "quantize/sparing.h"

#include <algorithm>
#include <numeric>

#include "quantize/sensitivity.h"

namespace nybble::quantize {
namespace {

constexpr double kLeastInt8Share = 0.55;
// Costs are shares of all multiply-adds. A convolution with a float result keeps its integer kernel here, but
// not in ONNX Runtime.
constexpr double kCostOfFloatResult = 0.25;
constexpr double kCostOfFloatWeights = 4;  // For all of them, since the file grows.
// Of the mean one. Such a product sees few values, so its ranges are also the least sure.
constexpr double kTinyProduct = 0.08;
constexpr double kLeastCost = 0.002;
// Sparing must remove at least this share of the noise for each share of the multiply-adds.
constexpr double kLeastReturn = 0.5;

// An activation, or else the constants of a layer.
struct Rounding {
  std::string activation;
  std::vector<size_t> layers;  // That it is blamed on.
  Suspect suspect;
  double cost = kLeastCost;

  void add_to(Spared& spared) const {
    if (activation.empty()) {
      spared.constants.insert(layers[0]);
    } else {
      spared.activations.insert(activation);
    }
  }
};

std::vector<Rounding> roundings_in(const StaticModel& model, const StaticPlan& plan) {
  double total = 0;
  double all_weights = 0;
  auto weights_of = [&](size_t i) {
    return model.stored[i].empty()
               ? 0
               : static_cast<double>(model.stored[i].begin()->second.rounded.levels.size());
  };
  for (size_t i = 0; i < model.size(); ++i) {
    total += model.multiply_adds(i);
    all_weights += weights_of(i);
  }
  std::vector<Rounding> roundings;
  std::map<std::string, size_t> positions;
  auto note = [&](const std::string& name, size_t layer, const std::string& role, double cost) {
    const std::string& owner = model.owner(name);
    if (!plan.rounded.contains(owner)) return;
    if (positions.emplace(owner, roundings.size()).second) {
      const onnx::NodeProto* producer = model.source->producer(owner);
      roundings.push_back(
          {owner, {}, {model.activation(name).noise_share, producer ? producer->op_type : ""}});
    }
    Rounding& rounding = roundings[positions.at(owner)];
    rounding.layers.push_back(layer);
    rounding.suspect.kind += role;
    rounding.cost += cost;
  };
  for (size_t i = 0; i < model.size(); ++i) {
    if (!plan.rewritten[i]) continue;
    const onnx::NodeProto& node = model.node(i);
    const double share = model.is_integer(i, plan) ? model.multiply_adds(i) / total : 0;
    for (int slot = 0; const std::string& name : model.inputs(i))
      note(name, i, text(" {}{}{}", node.op_type, slot++, model.has_weights(i)), share);
    if (const auto first = model.stored[i].begin(); first != model.stored[i].end())
      roundings.push_back({"",
                           {i},
                           {first->second.rounded.noise_share, "constants"},
                           kLeastCost + share + kCostOfFloatWeights * weights_of(i) / all_weights});
    note(model.output(i), i, "", model.may_output_float(i) ? 0 : kCostOfFloatResult * share);
  }
  return roundings;
}

}  // namespace

Spared needless_roundings(const StaticModel& model) {
  Spared spared;
  for (const auto& [name, activation] : model.activations) spared.activations.insert(name);
  double total = 0;
  double products = 0;
  for (size_t i = 0; i < model.size(); ++i) {
    total += model.multiply_adds(i);
    products += is_gemm(model.node(i)) ? 1 : 0;
  }
  for (size_t i = 0; i < model.size(); ++i) {
    if (model.multiply_adds(i) <= kTinyProduct * total / products) continue;
    for (const std::string& name : model.inputs(i)) spared.activations.erase(model.owner(name));
    if (!model.may_output_float(i)) spared.activations.erase(model.output(i));
  }
  return spared;
}

void spare_culprits(const StaticModel& model, const Judge& judge, const Options& options, double noise,
                    double own_noise, std::vector<Layer>& layers, Spared& spared) {
  std::vector<bool> chosen;
  for (const Layer& layer : layers) chosen.push_back(layer.kept_because.empty());
  const StaticPlan whole = model.plan(chosen, spared);
  const std::vector<Rounding> roundings = roundings_in(model, whole);
  std::vector<Suspect> suspects;
  for (const Rounding& rounding : roundings) suspects.push_back(rounding.suspect);
  auto loss_of = [&](const std::vector<size_t>& positions) {
    StaticPlan plan{whole.rewritten, std::vector<bool>(model.size())};
    for (size_t i : positions) {
      if (roundings[i].activation.empty()) {
        plan.stores[roundings[i].layers[0]] = true;
      } else {
        plan.rounded.insert(roundings[i].activation);
      }
    }
    return judge.trial(write_static(model, plan)).noise - own_noise;
  };
  const std::vector<double> losses = estimate_losses(suspects, loss_of, options);

  std::vector<size_t> order(roundings.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return losses[i] / roundings[i].cost; });
  const double sum = std::accumulate(losses.begin(), losses.end(), 0.0);
  const double unit = std::max((noise - own_noise) / sum, 1.0);  // Together they may do more than apart.
  for (Layer& layer : layers) layer.damage = 0;
  double left = sum * unit;
  for (size_t i : order) {
    const double loss = losses[i] * unit;
    Spared more = spared;
    roundings[i].add_to(more);
    bool pays = left > kNoiseGoal && loss > kLeastReturn * roundings[i].cost * left;
    if (pays && left < kPoorNoise) pays = model.int8_share(model.plan(chosen, more)) >= kLeastInt8Share;
    if (pays && std::ranges::count(model.plan(chosen, more).rewritten, true) > 0) {
      spared = std::move(more);
      left -= loss;
    } else {
      for (size_t layer : roundings[i].layers) layers[layer].damage += loss;
    }
  }
}

}  // namespace nybble::quantize
