#include "backends/vulkan/partition.h"

#include <algorithm>

#include "backends/indices.h"
#include "backends/vulkan/operators.h"
#include "backends/vulkan/ops/prologue.h"
#include "base/arithmetic.h"
#include "base/cancel.h"

namespace nybble::vulkan {
namespace {

// What is the same for all shapes and callers.
struct Compiled {
  const Device& device;
  const Graph& graph;
  std::unordered_map<NodeId, Range> constants;
  std::unordered_map<NodeId, Kernel> kernels;
};

// A shape that is run this often is worth waiting for its best pipelines.
constexpr int kMostProvisionalRuns = 8;

void add_keys(const Encoder& encoder, std::vector<PipelineKey>& keys) {
  for (const Command& command : encoder.commands) keys.push_back(std::get<Dispatch>(command).pipeline);
}

// A software driver compiles on the cores that it runs on, so it gains nothing.
bool has_general_form(const Compiled& compiled, NodeId id) {
  auto varies = [&](NodeId x) { return x != kAbsent && !known_shape(compiled.graph.dims(x)); };
  return !compiled.device.capabilities().software &&
         (varies(id) || std::ranges::any_of(compiled.graph[id].operands, varies));
}

constexpr int kScratchSlot = 0;  // The arena's blocks, inputs, outputs and staging follow, as they are met.

// A transfer, and the slot of its host memory.
struct Staged {
  const Transfer* transfer;
  Memory memory;
  int slot;
  bool is_copied;  // Else shaders use the host memory itself.
};

class VulkanRecording : public Recording {
 public:
  VulkanRecording(const Compiled& compiled, Plan plan, bool waits)
      : compiled_(compiled), plan_(std::move(plan)) {
    add_slot();
    for (const Transfer& transfer : plan_.uploads) stage(transfer, Memory::Upload);
    for (const Transfer& transfer : plan_.downloads) stage(transfer, Memory::Download);
    record(waits);
  }

  std::vector<PipelineKey> general_keys() {
    std::vector<PipelineKey> keys;
    for (const Step& step : plan_.steps) {
      if (has_general_form(compiled_, step.node)) add_keys(encode(step, task_of(step), true), keys);
    }
    return keys;
  }

  void refresh(bool wait) override {
    if (awaited_.empty()) return;
    ++provisional_runs_;
    if (wait || provisional_runs_ > kMostProvisionalRuns ||
        (provisional_runs_ > 1 && compiled_.device.pipelines().request(awaited_)))
      record(true);
  }

  const std::vector<Launch>& launches() const override { return launches_; }
  int64_t scratch_bytes() const override { return scratch_bytes_; }

  void enqueue(nybble::Queue& given, const Bindings& bindings, std::span<LaunchTime> times) override {
    auto& queue = static_cast<Queue&>(given);
    std::vector<Range> ranges(slots_.size());
    ranges[kScratchSlot] = range_at(bindings.scratch);
    for (const auto& [place, slot] : slot_numbers_)
      ranges[slot] = range_at(bindings.of(place.first, place.second));
    if (std::exchange(has_unread_reports_, true)) take_index_error();  // Of a run that was cancelled.
    for (const Staged& staged : staged_) {
      const Range& range = ranges[staged.slot] = queue.staging(staged.memory, staged.transfer->range.extent);
      if (staged.memory != Memory::Upload) continue;
      for (const auto& [number, offset, bytes] : staged.transfer->parts)
        range.buffer->write(range.offset + offset, bindings.inputs[number].host, bytes);
    }
    commands_->enqueue(queue, ranges, times);
    if (!checks_.empty()) {
      queue.when_done([this] {
        has_unread_reports_ = false;
        if (const std::optional<Error> error = take_index_error()) throw Error(*error);
      });
    }
    for (const Staged& staged : staged_) {
      if (staged.memory != Memory::Download) continue;
      for (const auto& [number, offset, bytes] : staged.transfer->parts) {
        queue.when_done(
            [part = ranges[staged.slot].part(offset, bytes), host = bindings.outputs[number].host] {
              part.buffer->read(part.offset, host, part.size);
            });
      }
    }
  }

 private:
  std::string describe(NodeId id) const { return compiled_.graph.describe(compiled_.graph[id].origin); }

  // A small copy starts sooner as a shader than on the copy engine.
  Command copy(const Range& source, const Range& destination) const {
    constexpr int64_t kLargestByShader = 4 << 20;
    if (compiled_.device.capabilities().software || source.size == 0 || source.size > kLargestByShader) {
      return BufferCopy{source, destination};
    }
    const int64_t units = ceil_div(source.size, 16);
    return Dispatch{
        {Shader::Move, kPlainThreads}, ceil_div(units, kPlainThreads), {units}, {destination, source}};
  }

  int add_slot() {
    return slots_.emplace_back(std::make_shared<Buffer>(static_cast<int>(slots_.size())))->slot();
  }

  // A transfer within the arena has a block to itself, for which unified memory can stand in.
  void stage(const Transfer& transfer, Memory memory) {
    const bool is_copied =
        !compiled_.device.capabilities().unified_memory || transfer.range.storage != Storage::Arena;
    const int slot = staged_.emplace_back(&transfer, memory, add_slot(), is_copied).slot;
    if (!is_copied) slot_numbers_[{Storage::Arena, transfer.range.buffer}] = slot;
  }

  void add_transfers(Memory memory, std::vector<Command>& commands, std::vector<Launch>& launches) {
    const bool is_upload = memory == Memory::Upload;
    for (const Staged& staged : staged_) {
      if (staged.memory != memory || !staged.is_copied) continue;
      const Range host{slots_[staged.slot], 0, staged.transfer->range.extent};
      const Range placed = view_of(staged.transfer->range).range;
      commands.push_back(is_upload ? copy(host, placed) : copy(placed, host));
      launches.push_back({is_upload ? "Upload" : "Download", kAbsent, staged.transfer->work});
    }
  }

  // A constant that its kernel has packed keeps its shape, but has no buffer.
  View view_of(const TensorRef& ref) {
    View view{{ref.shape, ref.strides, ref.first}, ref.dtype};
    if (ref.storage == Storage::Constant) {
      const auto kept = compiled_.constants.find(ref.buffer);
      if (kept != compiled_.constants.end()) view.range = kept->second.part(ref.offset, ref.extent);
    } else if (ref.present()) {
      const auto [entry, is_new] = slot_numbers_.try_emplace({ref.storage, ref.buffer}, slots_.size());
      if (is_new) add_slot();
      view.range = {slots_[entry->second], ref.offset, ref.extent};
    }
    return view;
  }

  Task task_of(const Step& step) {
    Task task{*step.op, {}, view_of(step.output)};
    for (const TensorRef& operand : step.operands) task.operands.push_back(view_of(operand));
    return task;
  }

  Encoder encode(const Step& step, Task task, bool is_general = false) try {
    throw_if_cancelled();
    std::optional<Task> previous;
    if (const auto* append = std::get_if<Append>(step.op);
        append != nullptr && append->in_place && !is_general && &step != plan_.steps.data())
      task.previous = &previous.emplace(task_of((&step)[-1]));
    Encoder encoder(compiled_.device, slots_[kScratchSlot], is_general);
    if (std::holds_alternative<Copy>(task.op)) {
      encode_copy(task, encoder);  // Any node's output may need one.
    } else {
      compiled_.kernels.at(step.node)(task, encoder);
    }
    encoder.share_out(step.work);
    return encoder;
  } catch (const Error& error) {
    throw error.within(describe(step.node));
  }

  // Whether the step can run in its best form. If not, that is being compiled.
  bool is_ready(const Step& step, const Encoder& best, bool waits) {
    if (waits || !has_general_form(compiled_, step.node)) return true;
    std::vector<PipelineKey> keys;
    add_keys(best, keys);
    if (compiled_.device.pipelines().request(keys)) return true;
    awaited_.insert(awaited_.end(), keys.begin(), keys.end());
    return false;
  }

  // Whether the next step is the only one to read this one's result, as its first operand.
  bool feeds_only_next(size_t number) const {
    if (number + 1 == plan_.steps.size()) return false;
    const Graph& graph = compiled_.graph;
    const NodeId id = plan_.steps[number].node;
    return graph[id].users.size() == 1 && graph.output_numbers(id).empty() &&
           graph[id].users[0] == plan_.steps[number + 1].node && graph[graph[id].users[0]].operands[0] == id;
  }

  struct Encoded {
    Encoder encoder;
    const Step& step;  // That its launches count as.
  };

  std::optional<Encoded> encode_pair(const Step& step, const Step& next) {
    if (std::holds_alternative<QuantizedMatMul>(*next.op)) {
      Task both = task_of(next);
      const std::optional<RowPrologue> prologue = as_prologue(task_of(step), both);
      if (!prologue) return {};
      both.prologue = &*prologue;
      return Encoded{encode(next, both), next};
    }
    if (std::holds_alternative<Attention>(*step.op) && std::holds_alternative<Copy>(*next.op)) {
      if (const auto both = with_transposition(task_of(step), task_of(next)))
        return Encoded{encode(step, *both), step};
    }
    return {};
  }

  // Moves `number` on if it takes two steps as one.
  Encoded encode_next(size_t& number, bool waits) {
    const Step& step = plan_.steps[number];
    if (feeds_only_next(number)) {
      std::optional<Encoded> both = encode_pair(step, plan_.steps[number + 1]);
      if (both && is_ready(both->step, both->encoder, waits)) {
        ++number;
        return std::move(*both);
      }
    }
    Encoder best = encode(step, task_of(step));
    return {is_ready(step, best, waits) ? std::move(best) : encode(step, task_of(step), true), step};
  }

  void record(bool waits) {
    std::vector<Launch> launches;
    std::vector<std::pair<NodeId, IndexCheck>> checks;
    std::vector<Command> commands;
    add_transfers(Memory::Upload, commands, launches);
    for (size_t number = 0; number < plan_.steps.size(); ++number) {
      auto [encoder, step] = encode_next(number, waits);
      scratch_bytes_ = std::max(scratch_bytes_, encoder.scratch_bytes);
      if (encoder.check) checks.emplace_back(step.node, *encoder.check);
      for (size_t i = 0; i < encoder.commands.size(); ++i) {
        const Shader shader = std::get<Dispatch>(encoder.commands[i]).pipeline.shader;
        const Work extra{.role = i < encoder.layout_count ? Role::Layout : step.work.role};
        launches.push_back({std::string(module_of(shader).name), step.node,
                            i + 1 == encoder.commands.size() ? step.work : extra, encoder.choice});
        commands.push_back(std::move(encoder.commands[i]));
      }
    }
    add_transfers(Memory::Download, commands, launches);
    commands_ = CommandList(compiled_.device, std::move(commands));
    launches_ = std::move(launches);
    checks_ = std::move(checks);
    if (waits) awaited_.clear();
  }

  // Clears every report, and returns the first.
  std::optional<Error> take_index_error() const {
    std::optional<Error> first;
    for (const auto& [node, check] : checks_) {
      std::array<int64_t, 2> report{};
      check.report.buffer->read(0, report.data(), sizeof(report));
      if (report[1] == 0) continue;
      if (!first) first = index_error(report[0], check.axis_size, check.complaint).within(describe(node));
      report = {};
      check.report.buffer->write(0, report.data(), sizeof(report));
    }
    return first;
  }

  const Compiled& compiled_;
  Plan plan_;
  std::vector<PipelineKey> awaited_;  // For the steps that run in their general form.
  int provisional_runs_ = 0;
  std::vector<std::shared_ptr<Buffer>> slots_;
  std::map<std::pair<Storage, int32_t>, int> slot_numbers_;
  int64_t scratch_bytes_ = 0;
  std::vector<Staged> staged_;
  std::vector<std::pair<NodeId, IndexCheck>> checks_;
  bool has_unread_reports_ = false;
  std::vector<Launch> launches_;
  std::optional<CommandList> commands_;
};

class VulkanPartition : public Partition {
 public:
  explicit VulkanPartition(Compiled compiled) : compiled_(std::move(compiled)) {}

  std::unique_ptr<Recording> record(const Plan& plan) const override {
    const std::scoped_lock lock(mutex_);
    auto recording = std::make_unique<VulkanRecording>(compiled_, plan, !general_);
    if (!general_) general_ = compiled_.device.pipelines().find(recording->general_keys());
    return recording;
  }

 private:
  Compiled compiled_;
  mutable std::mutex mutex_;
  mutable std::optional<std::vector<Pipeline>>
      general_;  // Kept, so that a new length never waits for the compiler.
};

}  // namespace

std::unique_ptr<Partition> compile_partition(const Device& device, Precision precision, const Graph& graph,
                                             std::span<const NodeId> nodes) {
  Compiled compiled{device, graph};
  for (NodeId id : nodes) {
    throw_if_cancelled();
    try {
      compiled.kernels[id] = prepare({device, precision, graph, graph[id], compiled.constants});
    } catch (const Error& error) {
      throw error.within(graph.describe(graph[id].origin));
    }
  }
  return std::make_unique<VulkanPartition>(std::move(compiled));
}

}  // namespace nybble::vulkan
