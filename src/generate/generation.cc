#include "generate/generation.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace nybble {
namespace {

void check_sampling(const GenerationOptions& options) {
  auto require = [](bool holds, const char* name, const char* range, double value) {
    if (!holds) fail(ErrorKind::InvalidArgument, "{} must be {}, but is {:g}", name, range, value);
  };
  require(options.max_tokens >= 0, "max_tokens", "at least 0", static_cast<double>(options.max_tokens));
  require(options.temperature >= 0 && std::isfinite(options.temperature), "temperature",
          "finite and at least 0", options.temperature);
  require(options.top_k >= 0, "top_k", "at least 0", static_cast<double>(options.top_k));
  require(options.top_p > 0 && options.top_p <= 1, "top_p", "above 0 and at most 1", options.top_p);
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", "from 0 to 1", options.min_p);
  require(options.repetition_penalty > 0 && std::isfinite(options.repetition_penalty), "repetition_penalty",
          "finite and above 0", options.repetition_penalty);
}

}  // namespace

void Generation::Member::note(int64_t token) {
  if (token / 32 < std::ssize(penalised)) penalised[token / 32] |= 1U << token % 32;
}

// The generator moves on only once a token has been chosen, so a cancelled step changes nothing.
Draw Generation::Member::draw() const {
  const float share = static_cast<float>(std::mt19937_64(random)() >> 40) * 0x1p-24F;
  return {{options.temperature, static_cast<float>(options.top_k), options.top_p, options.min_p,
           options.repetition_penalty, share},
          penalised};
}

void Generation::add(int64_t sequence, std::vector<int64_t> prompt, const GenerationOptions& options) {
  check_sampling(options);
  if (contains(sequence))
    fail(ErrorKind::InvalidArgument, "sequence {} is already being generated", sequence);
  if (!prompt.empty() || decoder_.length(sequence) == 0) decoder_.append(sequence, {std::move(prompt)});
  Member member{options, std::mt19937_64(options.seed ? *options.seed : std::random_device()())};
  if (options.top_k >= decoder_.vocabulary_size()) member.options.top_k = 0;
  if (options.repetition_penalty != 1) {
    member.penalised.resize(ceil_div(decoder_.vocabulary_size(), 32));
    for (const int64_t token : decoder_.tokens(sequence)) member.note(token);
  }
  if (options.max_tokens > 0 && decoder_.length(sequence) < decoder_.max_length())
    members_.emplace(sequence, std::move(member));
}

std::vector<Generation::Token> Generation::next() {
  std::map<int64_t, Draw> draws;
  for (const auto& [sequence, member] : members_) draws[sequence] = member.draw();
  std::vector<Token> tokens;
  for (const auto [sequence, token] : decoder_.choose(draws)) {
    Member& member = members_.at(sequence);
    member.random.discard(1);
    const bool stops = std::ranges::count(member.options.stop, token) > 0;
    if (!stops) {
      decoder_.append(sequence, {{token}});
      member.note(token);
      tokens.push_back({sequence, token});
    }
    if (stops || --member.options.max_tokens == 0 || decoder_.length(sequence) == decoder_.max_length())
      remove(sequence);
  }
  return tokens;
}

}  // namespace nybble
