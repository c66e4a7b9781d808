#pragma once

#include <cstdint>
#include <string_view>

namespace nybble {

enum RecurrenceOperand {
  kRecurrenceInput,    // [T, B, G*H]: each step's input product, with its bias.
  kRecurrenceWeights,  // [H, G*H].
  kRecurrenceBias,     // Optional [G*H], of the recurrent product.
  kRecurrenceHidden,   // [B, H].
  kRecurrenceCell,     // [B, H].
  kRecurrenceLive,     // Optional [T, B]. Where it is 0, the step keeps the state.
};

enum class RecurrentCell { Plain, Gated, LongShortTerm };

// All steps of ONNX's RNN, GRU (with `linear_before_reset`) or LSTM, with its default activations and its
// order of the G gates. It spares a device the wait that each step of a loop takes. All is float32.
// The output is [T + 2, B, H]: the last cell, then the hidden state before the first step and after each.
struct Recurrence {
  static constexpr std::string_view kName = "Recurrence";
  static constexpr int64_t kLargestSize = 512;  // Of H, since one workgroup reads all weights at each step.
  RecurrentCell cell = RecurrentCell::Plain;

  int64_t gates() const { return cell == RecurrentCell::Plain ? 1 : cell == RecurrentCell::Gated ? 3 : 4; }
};

}  // namespace nybble
