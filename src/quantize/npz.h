// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "base/tensor.h"

namespace nybble::quantize {

// Reads what both numpy.savez and numpy.savez_compressed write.
std::map<std::string, Tensor> parse_npz(std::string_view archive);
std::map<std::string, Tensor> read_npz(const std::filesystem::path& path);

}  // namespace nybble::quantize
