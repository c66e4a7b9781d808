// The input side of a convolution. Kernels read the caller's array in place where they can. Otherwise the
// part that a block of output pixels needs is copied to a patch, with its padding and in the kernels'
// element type.
#pragma once

#include "backends/cpu/operator.h"

namespace nybble::cpu {

// A matrix product is a convolution of one image of one row.
struct ConvShape {
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    WindowAxis window;  // Resolved.

    bool meets_padding() const {
      return window.pad_before > 0 || (output - 1) * window.stride + window.reach() > input;
    }
  };

  static ConvShape of(const Conv& op, const Step& step);
  static ConvShape of(const Conv& op, const Shape& given, int64_t output_channels);
  static ConvShape of_matrix(int64_t rows, int64_t depth, int64_t columns);

  int64_t pixels() const { return images * down.output * across.output; }  // Of the output.

  int64_t images = 1;
  Axis down, across;
  int64_t channels;        // Of an input pixel.
  int64_t group_channels;  // That one output channel reads.
  int64_t output_channels;
};

// How input elements become the contents of lanes.
struct InputForm {
  InputForm(const GemmKernels& product_kernels, DType dtype, int32_t stored_zero_point,
            const LayoutKernels* for_planes = nullptr);

  int64_t staged_size() const { return kLaneBytes / kernels->lane_depth; }
  bool converts() const { return flip != 0 || size != staged_size(); }
  void fill_padding(std::byte* output, int64_t count) const;

  const GemmKernels* kernels;
  int64_t size;
  uint8_t flip;
  int32_t zero_point;           // After the flip.
  const LayoutKernels* planar;  // Only if the channels are in planes, which these interleave.
};

// Output pixels that follow each other in memory.
struct PixelBlock {
  int64_t image, images, row, rows, column, columns;

  bool operator==(const PixelBlock&) const = default;
  int64_t pixels() const { return images * rows * columns; }
  int64_t first_pixel(const ConvShape& shape) const {
    return (image * shape.down.output + row) * shape.across.output + column;
  }
};

class PixelBlocks {
 public:
  PixelBlocks(const ConvShape& shape, int64_t most_pixels);

  int64_t count() const { return ceil_div(all_.images, largest_.images) * down_ * across_; }
  const PixelBlock& largest() const { return largest_; }
  PixelBlock operator[](int64_t index) const;

 private:
  PixelBlock all_, largest_;
  int64_t down_, across_;
};

struct Balance {
  int64_t most_pixels, fewest_pixels;
  int64_t overhead;    // Of a task, as a number of pixels.
  int64_t tasks_each;  // For a block.
  int threads;
};

// The blocks with which the last thread should finish soonest.
PixelBlocks balanced_blocks(const ConvShape& shape, const Balance& balance);

class Patch {
 public:
  // With `joins_taps`, the taps along a row make one segment.
  Patch(const ConvShape& shape, const InputForm& form, bool joins_taps, const PixelBlock& largest);

  int64_t bytes() const;
  int64_t pixel_bytes() const { return pixel_bytes_; }
  int64_t row_pixels() const { return row_bytes_ / pixel_bytes_; }
  int64_t image_pixels() const { return image_bytes_ / pixel_bytes_; }
  // From the first pixel's input to the last one's, at a stride of 1.
  int64_t pixels_across(const PixelBlock& block) const {
    return (block.images - 1) * image_pixels() + (block.rows - 1) * row_pixels() + block.columns;
  }
  // In bytes from where an output pixel's input starts.
  std::vector<int64_t> segment_offsets() const;
  // Roughly the input that the next block adds, to fetch it early. It may lie past the end.
  std::span<const std::byte> following(const std::byte* input, const PixelBlock& block) const;
  // Fills `patch` if need be, and finds where the input of each pixel starts.
  void prepare(const std::byte* input, const PixelBlock& block, std::byte* patch,
               const std::byte** starts) const;

 private:
  // A patch covers the span of its windows, or lists each window's taps if that is shorter.
  struct Axis {
    Axis(const ConvShape::Axis& of, int64_t most_outputs, bool in_place);

    int64_t extent(int64_t outputs) const;
    int64_t source(int64_t first_output, int64_t position) const;
    int64_t output_step() const { return lists_taps ? window.size : window.stride; }
    int64_t tap_step() const { return lists_taps ? 1 : window.dilation; }

    WindowAxis window;
    bool lists_taps;
  };

  // Planar input that must also be converted passes through `line`.
  void fill_row(const std::byte* input, const PixelBlock& block, std::byte* output, std::byte* line) const;

  ConvShape shape_;
  InputForm form_;
  bool joins_taps_;
  bool in_place_;
  Axis down_, across_;
  int64_t pixel_bytes_, row_bytes_, image_bytes_, images_;
};

}  // namespace nybble::cpu
