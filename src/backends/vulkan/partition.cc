#include "backends/vulkan/partition.h"

#include <map>

#include "backends/vulkan/operators.h"
#include "base/arithmetic.h"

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
  std::map<std::pair<Storage, size_t>, GrowingBuffer> tensors;
  GrowingBuffer upload, download;
  std::deque<GrowingBuffer> scratch;
};

class VulkanRecording : public Recording {
 public:
  VulkanRecording(const Compiled& compiled, Workspace& workspace, const Plan& plan) : compiled_(compiled) {
    const Allocator& allocator = compiled.device.allocator();
    for (const auto& [storage, sizes] : {std::pair{Storage::Input, &plan.input_bytes},
                                         {Storage::Output, &plan.output_bytes},
                                         {Storage::Arena, &plan.arena_bytes}}) {
      for (size_t i = 0; i < sizes->size(); ++i) {
        buffers_[storage].push_back(
            workspace.tensors[{storage, i}].take(allocator, Memory::Device, (*sizes)[i]));
      }
    }
    uploads_ = stage(plan.input_bytes, workspace.upload, Memory::Upload);
    downloads_ = stage(plan.output_bytes, workspace.download, Memory::Download);

    std::vector<Command> commands;
    add_transfer("Upload", uploads_, buffers_[Storage::Input], commands);
    for (const Step& step : plan.steps) {
      try {
        add_step(step, workspace, commands);
      } catch (const Error& error) {
        throw error.within(describe(step.node));
      }
    }
    add_transfer("Download", buffers_[Storage::Output], downloads_, commands);
    commands_.emplace(compiled.device, std::move(commands));
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs,
           std::span<LaunchTime> times) override {
    for (size_t i = 0; i < inputs.size(); ++i)
      uploads_[i].buffer->write(uploads_[i].offset, inputs[i], uploads_[i].size);
    commands_->run(times);
    check_indices();
    for (size_t i = 0; i < outputs.size(); ++i) {
      downloads_[i].buffer->read(downloads_[i].offset, outputs[i], downloads_[i].size);
    }
  }

 private:
  std::string describe(NodeId id) const { return compiled_.graph.describe(compiled_.graph[id].origin); }

  // Lays tensors out in one buffer that the host can reach.
  std::vector<Range> stage(const std::vector<int64_t>& sizes, GrowingBuffer& buffer, Memory memory) const {
    int64_t total = 0;
    for (int64_t bytes : sizes) total += round_up(bytes, kAlignment);
    Range rest = buffer.take(compiled_.device.allocator(), memory, total);
    std::vector<Range> ranges;
    for (int64_t bytes : sizes) {
      ranges.push_back(rest.part(0, bytes));
      rest.offset += round_up(bytes, kAlignment);
    }
    return ranges;
  }

  void add_transfer(const char* name, const std::vector<Range>& sources,
                    const std::vector<Range>& destinations, std::vector<Command>& commands) {
    Transfer transfer;
    Work work{Role::Transfer};
    for (size_t i = 0; i < sources.size(); ++i) {
      transfer.parts.push_back({sources[i], destinations[i]});
      work.bytes += sources[i].size;
    }
    commands.emplace_back(std::move(transfer));
    launches_.push_back({name, kAbsent, work});
  }

  // A constant that its kernel has packed keeps its shape, but has no buffer.
  View view_of(const TensorRef& ref) const {
    View view{{ref.shape, ref.strides, ref.first}, ref.dtype};
    if (ref.storage == Storage::Constant) {
      const auto kept = compiled_.constants.find(ref.buffer);
      if (kept != compiled_.constants.end()) view.range = kept->second.part(ref.offset, ref.extent);
    } else if (ref.present()) {
      view.range = buffers_.at(ref.storage)[ref.buffer].part(ref.offset, ref.extent);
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
      if (!first) {
        first.emplace(ErrorKind::InvalidArgument, text("{}: index {} is out of range for an axis of size {}",
                                                       describe(node), report[0], check.axis_size));
      }
      report = {};
      check.report.buffer->write(0, report.data(), sizeof(report));
    }
    if (first) throw Error(*first);
  }

  const Compiled& compiled_;
  std::map<Storage, std::vector<Range>> buffers_;
  std::vector<Range> uploads_, downloads_;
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
    try {
      compiled.kernels[id] = prepare({device, precision, graph, graph[id], compiled.constants});
    } catch (const Error& error) {
      throw error.within(graph.describe(graph[id].origin));
    }
  }
  return std::make_unique<VulkanPartition>(std::move(compiled));
}

}  // namespace nybble::vulkan
