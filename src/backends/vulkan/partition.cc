#include "backends/vulkan/partition.h"

#include <algorithm>

#include "backends/indices.h"
#include "backends/vulkan/operators.h"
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

// The buffers that one executor's recordings share.
struct Workspace {
  GrowingBuffer inputs, outputs, upload, download;
  std::deque<GrowingBuffer> arena, scratch;
};

// Tensors laid out alike in a buffer that the host can reach and in one on the device, so that a
// single transfer moves them all.
struct Mirror {
  Mirror(const Allocator& allocator, const std::vector<int64_t>& sizes, GrowingBuffer& on_device,
         GrowingBuffer& on_host, Memory host_memory) {
    int64_t end = 0;
    for (int64_t bytes : sizes) {
      tensors.push_back({nullptr, end, bytes});
      end += round_up(bytes, kAlignment);
      work.bytes += bytes;
    }
    device = on_device.take(allocator, Memory::Device, end);
    host = on_host.take(allocator, host_memory, end);
    for (Range& tensor : tensors) tensor.buffer = device.buffer;
  }

  Range device, host;
  std::vector<Range> tensors;
  Work work{Role::Transfer};
};

class VulkanRecording : public Recording {
 public:
  VulkanRecording(const Compiled& compiled, Workspace& workspace, const Plan& plan)
      : compiled_(compiled),
        inputs_(compiled.device.allocator(), plan.input_bytes, workspace.inputs, workspace.upload,
                Memory::Upload),
        outputs_(compiled.device.allocator(), plan.output_bytes, workspace.outputs, workspace.download,
                 Memory::Download) {
    workspace.arena.resize(std::max(workspace.arena.size(), plan.arena_bytes.size()));
    for (int64_t bytes : plan.arena_bytes) {
      arena_.push_back(
          workspace.arena[arena_.size()].take(compiled.device.allocator(), Memory::Device, bytes));
    }

    std::vector<Command> commands = {transfer(inputs_.host, inputs_.device)};
    launches_.push_back({"Upload", kAbsent, inputs_.work});
    for (const Step& step : plan.steps) {
      throw_if_cancelled();
      try {
        add_step(step, workspace, commands);
      } catch (const Error& error) {
        throw error.within(describe(step.node));
      }
    }
    commands.push_back(transfer(outputs_.device, outputs_.host));
    launches_.push_back({"Download", kAbsent, outputs_.work});
    commands_.emplace(compiled.device, std::move(commands));
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs,
           std::span<LaunchTime> times) override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs_.host.buffer->write(inputs_.tensors[i].offset, inputs[i], inputs_.tensors[i].size);
    }
    commands_->run(times);
    check_indices();
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs_.host.buffer->read(outputs_.tensors[i].offset, outputs[i], outputs_.tensors[i].size);
    }
  }

 private:
  std::string describe(NodeId id) const { return compiled_.graph.describe(compiled_.graph[id].origin); }

  Command transfer(const Range& source, const Range& destination) const {
    constexpr int64_t kLargestByShader = 4 << 20;
    if (compiled_.device.capabilities().software || source.size == 0 || source.size > kLargestByShader) {
      return Transfer{source, destination};
    }
    const int64_t units = source.size / 16;
    return Dispatch{
        {Shader::Move, kPlainThreads}, ceil_div(units, kPlainThreads), {units}, {destination, source}};
  }

  // A constant that its kernel has packed keeps its shape, but has no buffer.
  View view_of(const TensorRef& ref) const {
    View view{{ref.shape, ref.strides, ref.first}, ref.dtype};
    if (ref.storage == Storage::Constant) {
      const auto kept = compiled_.constants.find(ref.buffer);
      if (kept != compiled_.constants.end()) view.range = kept->second.part(ref.offset, ref.extent);
    } else if (ref.present()) {
      const std::vector<Range>& buffers = ref.storage == Storage::Arena   ? arena_
                                          : ref.storage == Storage::Input ? inputs_.tensors
                                                                          : outputs_.tensors;
      view.range = buffers[ref.buffer].part(ref.offset, ref.extent);
    }
    return view;
  }

  void add_step(const Step& step, Workspace& workspace, std::vector<Command>& commands) {
    Task task{*step.op, {}, view_of(step.output)};
    for (const TensorRef& operand : step.operands) task.operands.push_back(view_of(operand));
    Encoder encoder(compiled_.device, workspace.scratch);
    if (std::holds_alternative<Copy>(task.op)) {
      encode_copy(task, encoder);  // Any node's output may need one.
    } else {
      compiled_.kernels.at(step.node)(task, encoder);
    }
    if (encoder.check) checks_.emplace_back(step.node, *encoder.check);
    for (size_t i = 0; i < encoder.commands.size(); ++i) {
      const Shader shader = std::get<Dispatch>(encoder.commands[i]).pipeline.shader;
      const Work extra{.role = i < encoder.layout_count ? Role::Layout : step.work.role};
      launches_.push_back({std::string(module_of(shader).name), step.node,
                           i + 1 == encoder.commands.size() ? step.work : extra});
      commands.push_back(std::move(encoder.commands[i]));
    }
  }

  // Clears every report, and throws for the first.
  void check_indices() const {
    std::optional<Error> first;
    for (const auto& [node, check] : checks_) {
      std::array<int64_t, 2> report{};
      check.report.buffer->read(0, report.data(), sizeof(report));
      if (report[1] == 0) continue;
      if (!first) first = index_error(report[0], check.axis_size).within(describe(node));
      report = {};
      check.report.buffer->write(0, report.data(), sizeof(report));
    }
    if (first) throw Error(*first);
  }

  const Compiled& compiled_;
  Mirror inputs_, outputs_;
  std::vector<Range> arena_;
  std::vector<std::pair<NodeId, IndexCheck>> checks_;
  std::vector<Launch> launches_;
  std::optional<CommandList> commands_;
};

class VulkanExecutor : public Executor {
 public:
  explicit VulkanExecutor(const Compiled& compiled) : compiled_(compiled) {}

  std::unique_ptr<Recording> record(const Plan& plan) override {
    return std::make_unique<VulkanRecording>(compiled_, workspace_, plan);
  }

 private:
  const Compiled& compiled_;
  Workspace workspace_;
};

class VulkanPartition : public Partition {
 public:
  explicit VulkanPartition(Compiled compiled) : compiled_(std::move(compiled)) {}

  std::unique_ptr<Executor> make_executor() const override {
    return std::make_unique<VulkanExecutor>(compiled_);
  }

 private:
  Compiled compiled_;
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
