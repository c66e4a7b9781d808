#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/operator.h"
#include "backends/cpu/ops/element_program.h"
#include "backends/cpu/ops/strided_loops.h"
#include "ir/strided.h"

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
    program_.fill_literals(registers.addresses, block_);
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
    program_.run(addresses, tile.rows * tile.columns);
  }

  ElementProgram program_;
  StridedLoops loops_;
  int64_t block_;
  Tiling tiling_;
  int64_t output_size_;
  Shape sizes_;
};

using ByteTable = std::array<uint8_t, 256>;

// What a program from one byte to one byte makes of each.
ByteTable tabulate(const ElementProgram& program) {
  std::vector<std::array<double, sizeof(ByteTable)>> memory(program.registers);
  std::vector<std::byte*> addresses;
  for (auto& values : memory) addresses.push_back(reinterpret_cast<std::byte*>(values.data()));
  ByteTable table;
  std::iota(table.begin(), table.end(), 0);
  std::memcpy(addresses.front(), table.data(), table.size());
  program.fill_literals(addresses.data(), table.size());
  program.run(addresses.data(), table.size());
  std::memcpy(table.data(), addresses.back(), table.size());
  return table;
}

Kernel bind_table(const ByteTable& table, int64_t count, const ElementKernels& kernels) {
  constexpr int64_t kTaskElements = 16384;
  return {"table", [=, look_up = kernels.look_up](const Call& call) {
            call.pool.for_each(ceil_div(count, kTaskElements), [&](int64_t task) {
              const int64_t first = task * kTaskElements;
              look_up(table.data(), call.operand<uint8_t>(0) + first,
                      reinterpret_cast<uint8_t*>(call.output) + first,
                      std::min(kTaskElements, count - first));
            });
          }};
}

}  // namespace

Binder compile_elementwise(Compilation& context) {
  const Node& node = context.node;
  const ElementProgram program =
      translate(node.as<Elementwise>()->expression, node.operands.size(), context.isa);
  std::optional<ByteTable> table;
  if (node.operands.size() == 1 && is_8bit(context.dtype(0)) && is_8bit(node.type.dtype) &&
      program.widest_element > 1)
    table = tabulate(program);
  return [program, table, &isa = context.isa](const Step& step) {
    if (table && Strided{step.output.shape, step.operands[0].strides}.is_contiguous())
      return bind_table(*table, element_count(step.output.shape), isa.elements);
    const ElementwiseRun run(program, step);
    return Kernel{"elementwise", run, run.scratch_bytes()};
  };
}

}  // namespace nybble::cpu
