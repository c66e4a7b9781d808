// libFuzzer's entry points. `--target=NAME` picks the reader, and `--seeds=FOLDER` writes its seeds there.
#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "base/text.h"
#include "fuzz/targets.h"

using namespace nybble;

namespace {

const fuzz::Target* target = nullptr;

std::string_view option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return {};
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

#pragma GCC visibility push(default)

extern "C" int LLVMFuzzerInitialize(int* count, char*** values) {
  const std::span arguments(*values, *count);
  const auto found = std::ranges::find(fuzz::targets(), option(arguments, "--target="), &fuzz::Target::name);
  if (found == fuzz::targets().end()) {
    std::fputs("name a reader with --target=NAME\n", stderr);
    std::exit(2);
  }
  target = &*found;
  if (const std::filesystem::path folder = option(arguments, "--seeds="); !folder.empty()) {
    for (int i = 0; const std::string& seed : target->seeds())
      write_file(folder / text("seed-{}", i++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  harness::Random random(seed);
  if (target->mutate == nullptr || random.below(8) == 0) return LLVMFuzzerMutate(data, size, capacity);
  auto* bytes = reinterpret_cast<char*>(data);
  return target->mutate({bytes, size}, random).copy(bytes, capacity);
}

#pragma GCC visibility pop
