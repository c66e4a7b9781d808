// What can be recorded, and which commands must wait for which.
#pragma once

#include <array>
#include <bit>
#include <span>
#include <variant>
#include <vector>

#include "backends/vulkan/driver/memory.h"
#include "backends/vulkan/driver/pipelines.h"

namespace nybble::vulkan {

// The bytes of a shader's push constants.
class Parameters {
 public:
  // Appends structures as they are, and numbers as 32 bits each.
  template <class... Values>
  Parameters(const Values&... values) {
    (add(values), ...);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      words_.at(count_++) = static_cast<uint32_t>(value);
    } else {
      for (uint32_t word : std::bit_cast<std::array<uint32_t, sizeof(T) / 4>>(value)) add(word);
    }
  }

  const void* data() const { return words_.data(); }

 private:
  std::array<uint32_t, kPushConstantBytes / 4> words_{};
  size_t count_ = 0;
};

using Textures = std::vector<std::shared_ptr<Texture>>;

struct Dispatch {
  PipelineKey pipeline;
  int64_t groups = 0;
  Parameters parameters;
  std::vector<Range> buffers;  // By binding. Those that are absent or empty are never accessed.
  uint32_t written = 1;        // A bit for each binding that the shader writes.
  Textures textures;           // None, or one for each binding.
  double seconds = 0;          // At the device's sure speed.
};

struct BufferCopy {
  Range source, destination;
};

// Writes all of a new texture, row by row, and leaves it ready for shaders.
struct TextureFill {
  Range source;
  std::shared_ptr<Texture> texture;
};

using Command = std::variant<Dispatch, BufferCopy, TextureFill>;

// For each command, whether it must wait for those before it: whether it writes what one of them
// has touched since the last wait, or reads what one has written.
std::vector<bool> find_barriers(std::span<const Command> commands);

}  // namespace nybble::vulkan
