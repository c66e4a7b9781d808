#include <cmath>

#include "backends/reference/kernels.h"
#include "base/cancel.h"

namespace nybble::reference {

void compute(const Recurrence& op, Operands operands, Tensor& output) {
  const int64_t steps = output.shape()[0] - 2, batch = output.shape()[1], size = output.shape()[2];
  const int64_t width = op.gates() * size;
  const std::vector<double> input = operands[kRecurrenceInput].reals(),
                            weights = operands[kRecurrenceWeights].reals();
  const std::vector<double> bias = operands[kRecurrenceBias].reals(),
                            live = operands[kRecurrenceLive].reals();
  std::vector<double> hidden = operands[kRecurrenceHidden].reals(), cells = operands[kRecurrenceCell].reals();
  auto store = [&](int64_t row, const std::vector<double>& state) {
    for (int64_t i = 0; i < batch * size; ++i) output.set_real(row * batch * size + i, state[i]);
  };
  auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  store(1, hidden);
  for (int64_t t = 0; t < steps; ++t) {
    throw_if_cancelled();
    for (int64_t b = 0; b < batch; ++b) {
      if (!live.empty() && live[t * batch + b] == 0) continue;
      std::vector<double> recurred = bias.empty() ? std::vector<double>(width) : bias;
      for (int64_t i = 0; i < size * width; ++i)
        recurred[i % width] += hidden[b * size + i / width] * weights[i];
      const double* x = &input[(t * batch + b) * width];
      for (int64_t i = 0; i < size; ++i) {
        auto gate = [&](int number) { return x[number * size + i] + recurred[number * size + i]; };
        double &h = hidden[b * size + i], &c = cells[b * size + i];
        if (op.cell == RecurrentCell::Plain) {
          h = std::tanh(gate(0));
        } else if (op.cell == RecurrentCell::Gated) {
          const double fresh = std::tanh(x[2 * size + i] + logistic(gate(1)) * recurred[2 * size + i]);
          h = (1 - logistic(gate(0))) * fresh + logistic(gate(0)) * h;
        } else {
          c = logistic(gate(2)) * c + logistic(gate(0)) * std::tanh(gate(3));
          h = logistic(gate(1)) * std::tanh(c);
        }
      }
    }
    store(t + 2, hidden);
  }
  store(0, cells);
}

}  // namespace nybble::reference
