#include <algorithm>

#include "backends/cpu/element_program.h"
#include "backends/cpu/operator.h"
#include "backends/cpu/strided_loops.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kRegisterBytes = 2048;
constexpr int64_t kTilesPerTask = 8;

class ElementwiseRun {
 public:
  ElementwiseRun(ElementProgram program, const Step& step)
      : program_(std::move(program)),
        loops_(step.output.shape, step.operands),
        block_(std::min(kRegisterBytes / program_.widest_element, element_count(step.output.shape))),
        tiling_(loops_, block_),
        output_size_(size_of(step.output.dtype)) {
    for (const TensorRef& operand : step.operands) sizes_.push_back(size_of(operand.dtype));
  }

  int64_t scratch_bytes() const { return program_.registers * (kRegisterBytes + sizeof(std::byte*)); }

  void operator()(const Call& call) const {
    call.pool.run(ceil_div(tiling_.count(), kTilesPerTask), [&](Tasks& tasks) {
      Registers registers = make_registers(call.scratch_for(tasks));
      while (const auto task = tasks.next()) {
        const int64_t end = std::min(tiling_.count(), (*task + 1) * kTilesPerTask);
        for (int64_t i = *task * kTilesPerTask; i < end; ++i) compute(call, tiling_[i], registers);
      }
    });
  }

 private:
  struct Registers {
    std::byte* memory;
    std::byte** addresses;
    std::array<StridedMatrix, kMaxExpressionOperands> staged{};  // A broadcast operand often repeats.
  };

  Registers make_registers(std::byte* scratch) const {
    const Registers registers{scratch,
                              reinterpret_cast<std::byte**>(scratch + program_.registers * kRegisterBytes)};
    for (int i = 0; i < program_.registers; ++i) registers.addresses[i] = scratch + i * kRegisterBytes;
    for (const auto& literal : program_.literals)
      copy_to_dense({literal.value.data(), 1, 0, block_, 0}, literal.size,
                    registers.addresses[literal.result]);
    return registers;
  }

  void compute(const Call& call, const Tiling::Tile& tile, Registers& registers) const {
    std::byte** addresses = registers.addresses;
    for (int slot = 0; slot < std::ssize(sizes_); ++slot) {
      const StridedMatrix part = part_of(call.operands[slot], sizes_[slot], loops_, slot, tile);
      if (part.is_dense()) {
        addresses[slot] = const_cast<std::byte*>(part.first);
        continue;
      }
      addresses[slot] = registers.memory + slot * kRegisterBytes;
      if (std::exchange(registers.staged[slot], part) != part)
        copy_to_dense(part, sizes_[slot], addresses[slot]);
    }
    const int64_t first = (tile.matrix * loops_.rows() + tile.row) * loops_.columns() + tile.column;
    addresses[program_.registers - 1] = call.output + first * output_size_;
    for (const auto& [kernel, arguments, result] : program_.operations) {
      kernel(addresses[arguments[0]], addresses[arguments[1]], addresses[arguments[2]], addresses[result],
             tile.rows * tile.columns);
    }
  }

  ElementProgram program_;
  StridedLoops loops_;
  int64_t block_;
  Tiling tiling_;
  int64_t output_size_;
  Shape sizes_;
};

}  // namespace

Binder compile_elementwise(Compilation& context) {
  const Node& node = context.node;
  return [program = translate(node.as<Elementwise>()->expression, node.operands.size(), context.isa)](
             const Step& step) {
    const ElementwiseRun run(program, step);
    return Kernel{"elementwise", run, run.scratch_bytes()};
  };
}

}  // namespace nybble::cpu
