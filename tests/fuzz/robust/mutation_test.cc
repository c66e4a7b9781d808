// A few seconds of what `./dev fuzz` does for minutes, with no guidance and the same inputs every time.
#include <gtest/gtest.h>

#include "base/error.h"
#include "fuzz/targets.h"

namespace nybble::fuzz {
namespace {

constexpr int kMutants = 6000;

std::string with_bytes_changed(std::string bytes, harness::Random& random) {
  const size_t at = random.below(bytes.size());
  const size_t from = random.below(bytes.size());
  switch (random.below(6)) {
    case 0: return bytes.substr(0, at);
    case 1: return bytes.erase(at, 1 + random.below(8));
    case 2: return bytes.insert(at, bytes.substr(from, 1 + random.below(16)));
    case 3: return bytes.insert(at, 1 + random.below(20), '9');
    case 4: return bytes.replace(at, 1, 1, bytes[from]);
    default: return bytes.replace(at, 1, 1, static_cast<char>(random.next()));
  }
}

class Mutants : public testing::TestWithParam<Target> {};

TEST_P(Mutants, AreReadOrRefused) {
  const Target& target = GetParam();
  const std::vector<std::string> seeds = target.seeds();
  harness::Random random(0);
  int accepted = 0;
  for (int i = 0; i < kMutants; ++i) {
    const std::string& seed = seeds[i % seeds.size()];
    const bool by_field = target.mutate != nullptr && random.below(8) != 0;
    const std::string mutant = by_field ? target.mutate(seed, random) : with_bytes_changed(seed, random);
    // An exact copy, so that the address sanitizer sees a read past its end.
    const std::vector<char> bytes(mutant.begin(), mutant.end());
    EXPECT_NO_THROW(accepted += target.accepts({bytes.data(), bytes.size()})) << "mutant " << i;
  }
  // Or the seeds would be testing only the first check, or none.
  EXPECT_GT(accepted, kMutants / 20);
  EXPECT_LT(accepted, kMutants - kMutants / 20);
}

INSTANTIATE_TEST_SUITE_P(Readers, Mutants, testing::ValuesIn(targets().begin(), targets().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace nybble::fuzz
