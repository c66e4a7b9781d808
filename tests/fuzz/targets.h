// The readers that take files from anywhere, as libFuzzer and the quick mutation test drive them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/seeded.h"

namespace nybble::fuzz {

struct Target {
  std::string_view name;
  void (*read)(std::string_view bytes);
  std::vector<std::string> (*seeds)();
  // Changes an input and keeps its framing valid, which changing bytes seldom does. May be null.
  std::string (*mutate)(std::string_view bytes, harness::Random& random);

  // False if the input is refused as it should be. Any other failure is a finding, and escapes.
  bool accepts(std::string_view bytes) const;
};

std::span<const Target> targets();

// Reads, lowers and optimises a model, then runs it on the reference and on the CPU.
void run_model(std::string_view bytes);
std::vector<std::string> model_seeds();
std::string mutate_model(std::string_view bytes, harness::Random& random);

}  // namespace nybble::fuzz
