#include "runtime/planner.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ir/strided.h"
#include "runtime/arena.h"

namespace nybble {
namespace {

// The memory behind one or more tensors.
struct Allocation {
  Storage storage;
  int32_t buffer = 0;
  int64_t bytes = 0;
  int64_t offset = 0;
  size_t last_step = 0;
  bool is_placed = false;  // Else it is still to be laid out in the arena.
};

class Planner {
 public:
  Planner(const Graph& graph, const Section& section, DimEvaluator& sizes,
          const std::function<Sides(NodeId)>& sides)
      : graph_(graph),
        sides_(sides),
        section_(section),
        sizes_(sizes),
        rules_(section.backend->memory_rules()),
        exported_(section.outputs.begin(), section.outputs.end()) {}

  Plan build() {
    tensors_.reserve(2 * section_.nodes.size());
    plan_.steps.reserve(section_.nodes.size());
    for (int32_t number = 0; NodeId id : section_.inputs) bind_input(id, number++);
    for (std::span coming = section_.nodes; !coming.empty(); coming = coming.subspan(1)) {
      graph_.prefetch(coming);
      const NodeId id = coming.front();
      try {
        tensors_[id] = plan_node(id);
      } catch (const Error& error) {
        throw error.within(graph_.describe(graph_[id].origin));
      }
    }
    for (int32_t number = 0; NodeId id : section_.outputs) bind_output(id, number++);
    lay_out_arena();
    return std::move(plan_);
  }

 private:
  // Until lay_out_arena, a TensorRef's `buffer` is an index into allocations_.
  TensorRef allocate(NodeId id, Storage storage, int32_t buffer) {
    const Shape shape = sizes_(graph_.dims(id));
    const int64_t bytes = element_count(shape) * size_of(graph_.dtype(id));
    allocations_.push_back({storage, buffer, bytes, 0, 0, storage != Storage::Arena});
    return {storage,
            static_cast<int32_t>(allocations_.size()) - 1,
            0,
            bytes,
            graph_.dtype(id),
            shape,
            dense_strides(shape)};
  }

  static Strided layout_of(const TensorRef& ref) { return {ref.shape, ref.strides, ref.first}; }

  static TensorRef with_layout(TensorRef ref, Strided layout) {
    ref.shape = std::move(layout.shape);
    ref.strides = std::move(layout.strides);
    ref.first = layout.first;
    return ref;
  }

  TensorRef tensor_of(NodeId id) {
    if (id == kAbsent) return {};
    if (!tensors_.contains(id)) tensors_[id] = allocate(id, Storage::Constant, id);
    return tensors_[id];
  }

  bool users_take(NodeId id, const Strided& layout) const {
    const bool forward = std::ranges::all_of(layout.strides, [](int64_t stride) { return stride >= 0; });
    const int64_t inner = layout.strides.empty() ? 1 : layout.strides.back();
    return !exported_.contains(id) && std::ranges::all_of(graph_[id].users, [&](NodeId user) {
      const Node& node = graph_[user];
      if (node.as<Copy>()) return true;
      if (node.as<Reshape>()) {
        const std::optional<Strided> reshaped = layout.reshaped(sizes_(node.type.dims));
        return reshaped && users_take(user, *reshaped);
      }
      return takes_view(node.op) && forward && (inner == 1 || (inner == 0 && node.as<Elementwise>()));
    });
  }

  TensorRef plan_node(NodeId id) {
    const Node& node = graph_[id];
    std::vector<TensorRef> operands;
    for (NodeId operand : node.operands) operands.push_back(tensor_of(operand));
    if (node.as<Reshape>())
      return with_layout(operands[0], layout_of(operands[0]).reshaped(sizes_(node.type.dims)).value());

    if (const auto* copy = node.as<Copy>()) {
      const Strided layout = layout_of(operands[0]).viewed(*copy, sizes_);
      const int64_t element = size_of(node.type.dtype);
      if (layout.is_contiguous() && layout.first * element % rules_.alignment == 0) {
        TensorRef part = with_layout(operands[0], Strided::dense(layout.shape));
        part.offset += layout.first * element;
        part.extent = element_count(layout.shape) * element;
        return part;
      }
      operands[0] = with_layout(operands[0], layout);
      if (users_take(id, layout)) return operands[0];
    }
    const auto* append = node.as<Append>();
    TensorRef output = append != nullptr && append->in_place ? operands[2] : allocate(id, Storage::Arena, 0);
    add_step(id, node.op, std::move(operands), output);
    return output;
  }

  void add_step(NodeId id, const Op& op, std::vector<TensorRef> operands, const TensorRef& output) {
    if (output.extent == 0) return;
    std::vector<SizedType> types;
    for (const TensorRef& operand : operands)
      types.push_back(operand.present() ? SizedType{operand.dtype, operand.shape} : SizedType{});
    const Work work = work_of(op, types, {output.dtype, output.shape});

    auto broadcast = [](TensorRef& ref, const Shape& shape) {
      ref = with_layout(ref, layout_of(ref).broadcast_to(shape));
    };
    if (std::holds_alternative<Elementwise>(op)) {
      for (TensorRef& operand : operands) broadcast(operand, output.shape);
    } else if (std::holds_alternative<Attention>(op)) {
      const Shape& q = operands[kAttentionQ].shape;
      for (const int slot : {kAttentionBias, kAttentionMask}) {
        if (operands[slot].present())
          broadcast(operands[slot], {q[0], q[1], q[2], operands[kAttentionK].shape[2]});
      }
    }
    for (const TensorRef& operand : operands) {
      if (operand.present()) allocations_[operand.buffer].last_step = plan_.steps.size();
    }
    allocations_[output.buffer].last_step = plan_.steps.size();
    plan_.steps.push_back({id, &op, std::move(operands), output, work});
  }

  Sides sides_of(NodeId id) const {
    return section_.backend->accelerator() != nullptr ? sides_(id) : Sides{.device = true};
  }

  // Tensors that go the same way lie side by side in a block of their own, so that one transfer moves them.
  void place_for_transfer(Allocation& allocation, int32_t number, std::vector<Transfer>& transfers) {
    const int64_t padded = round_up(allocation.bytes, rules_.alignment);
    if (transfers.empty() || transfers.back().range.storage != Storage::Arena ||
        padded > rules_.largest_block - transfers.back().range.extent) {
      transfers.push_back({{Storage::Arena, static_cast<int32_t>(plan_.arena_bytes.size())}});
      plan_.arena_bytes.push_back(0);
    }
    Transfer& transfer = transfers.back();
    allocation.is_placed = true;
    allocation.buffer = transfer.range.buffer;
    allocation.offset = transfer.range.extent;
    transfer.parts.push_back({number, allocation.offset, allocation.bytes});
    transfer.work.bytes += allocation.bytes;
    plan_.arena_bytes[allocation.buffer] = transfer.range.extent += padded;
  }

  void bind_input(NodeId id, int32_t number) {
    const bool is_uploaded = !sides_of(id).device;
    tensors_[id] = allocate(id, is_uploaded ? Storage::Arena : Storage::Input, number);
    if (is_uploaded) place_for_transfer(allocations_.back(), number, plan_.uploads);
  }

  // The step that computes an output writes it in place, unless it is only a part or a second name.
  void bind_output(NodeId id, int32_t number) {
    static const Op kPlainCopy = Copy{};
    TensorRef tensor = tensors_[id];
    if (const Allocation& own = allocations_[tensor.buffer]; own.is_placed || own.bytes != tensor.extent) {
      tensor = allocate(id, Storage::Arena, 0);
      add_step(id, kPlainCopy, {tensors_[id]}, tensor);
    }
    Allocation& allocation = allocations_[tensor.buffer];
    const Sides sides = sides_of(id);
    if (!sides.device) return place_for_transfer(allocation, number, plan_.downloads);
    allocation = {Storage::Output, number, allocation.bytes, 0, 0, true};
    if (!sides.host) return;
    const Transfer download{{Storage::Output, number, 0, tensor.extent},
                            {{number, 0, tensor.extent}},
                            {Role::Transfer, 0, tensor.extent}};
    plan_.downloads.insert(plan_.downloads.begin(), download);
  }

  void lay_out_arena() {
    ArenaPlanner arena(rules_);
    const auto placed_blocks = static_cast<int32_t>(plan_.arena_bytes.size());
    std::unordered_map<int32_t, ArenaPlanner::Range> live;
    std::vector<ArenaPlanner::Range> lingering;
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      Step& step = plan_.steps[i];
      std::vector<TensorRef*> refs = {&step.output};
      for (TensorRef& operand : step.operands) {
        if (operand.present()) refs.push_back(&operand);
      }
      for (const TensorRef* ref : refs) {
        Allocation& allocation = allocations_[ref->buffer];
        if (allocation.is_placed || live.contains(ref->buffer)) continue;
        const ArenaPlanner::Range range = live[ref->buffer] = arena.take(allocation.bytes);
        allocation.buffer = placed_blocks + range.block;
        allocation.offset = range.offset;
      }
      for (const ArenaPlanner::Range& range : std::exchange(lingering, {})) arena.give_back(range);
      for (TensorRef* ref : refs) {
        const Allocation& allocation = allocations_[ref->buffer];
        if (const auto done = live.extract(allocation.last_step == i ? ref->buffer : -1)) {
          const ArenaPlanner::Range& range = done.mapped();
          range.size <= rules_.lingering_bytes ? lingering.push_back(range) : arena.give_back(range);
        }
        ref->storage = allocation.storage;
        ref->buffer = allocation.buffer;
        ref->offset += allocation.offset;
      }
    }
    plan_.arena_bytes.insert(plan_.arena_bytes.end(), arena.block_sizes().begin(), arena.block_sizes().end());
  }

  const Graph& graph_;
  const std::function<Sides(NodeId)>& sides_;
  const Section& section_;
  DimEvaluator& sizes_;
  MemoryRules rules_;
  std::unordered_set<NodeId> exported_;
  std::pmr::monotonic_buffer_resource memory_;  // Keeps the entries side by side, and frees them at once.
  std::pmr::unordered_map<NodeId, TensorRef> tensors_{&memory_};
  std::vector<Allocation> allocations_;
  Plan plan_;
};

}  // namespace

Plan plan_section(const Graph& graph, const Section& section, DimEvaluator& sizes,
                  const std::function<Sides(NodeId)>& sides) {
  return Planner(graph, section, sizes, sides).build();
}

}  // namespace nybble
