// NumPy's .npy format.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/tensor.h"

namespace nybble {

// Reads either byte order and either element order. The tensor owns its data.
Tensor parse_npy(std::string_view bytes);
Tensor read_npy(const std::filesystem::path& path);

// Types that NumPy lacks are widened: floats to float32, integers to 8 bits.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

// Converts between float types, and between integer types where every value fits.
// Throws otherwise.
Tensor convert_saved_array(const Tensor& tensor, DType dtype);

}  // namespace nybble
