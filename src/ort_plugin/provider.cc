#include "ort_plugin/provider.h"

#include <charconv>

#include "backends/registry.h"
#include "ort_plugin/allocator.h"
#include "ort_plugin/fused_node.h"
#include "ort_plugin/graph_reader.h"
#include "ort_plugin/grouping.h"

namespace nybble::ort_plugin {
namespace {

// ONNX Runtime puts a provider's options among the session's entries, under its name.
constexpr std::string_view kOptionPrefix = "ep.nybbleexecutionprovider.";

void set_option(SessionOptions& options, std::string_view name, const std::string& value) {
  if (name == "precision") {
    if (value != "exact" && value != "fast")
      fail(ErrorKind::InvalidArgument, "precision must be exact or fast, not '{}'", value);
    options.precision = value == "fast" ? Precision::Fast : Precision::Exact;
  } else if (name == "threads") {
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), options.threads);
    if (error != std::errc() || end != value.data() + value.size())
      fail(ErrorKind::InvalidArgument, "threads must be a whole number, not '{}'", value);
  } else {
    fail(ErrorKind::InvalidArgument, "{} has no option '{}'; it has precision and threads", kProviderName,
         name);
  }
}

SessionOptions options_for(const DeviceInfo& device, const OrtSessionOptions* given) {
  SessionOptions options{{device.index}, device.backend};
  options.admits_containers = true;
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(given, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(kOptionPrefix)) set_option(options, key.substr(kOptionPrefix.size()), value);
  }
  return options;
}

}  // namespace

Provider::Provider(const DeviceInfo& device, const OrtSessionOptions* options, const OrtLogger* logger)
    : OrtEp{ORT_API_VERSION},
      logger_(logger),
      options_(options_for(device, options)),
      backend_(make_backend(options_.backend, options_)) {
  options_.warn = [this](const std::string& message) {
    log_message(logger_, ORT_LOGGING_LEVEL_WARNING, message);
  };

  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim_nodes(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    const auto& provider = *static_cast<Provider*>(self);
    return guarded([&] {
      for (size_t i = 0; i < count; ++i)
        compiled[i] = std::make_unique<FusedNode>(Ort::ConstGraph(graphs[i]), Ort::ConstNode(nodes[i]),
                                                  provider.backend_, provider.options_)
                          .release();
    });
  };
  // Where ONNX Runtime runs no node itself, it copies only the caller's inputs, which last as long as the
  // run.
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    return static_cast<Provider*>(self)->has_whole_model_ ? guarded(start_borrowing) : nullptr;
  };
  OnRunEnd = [](OrtEp*, const OrtRunOptions*, bool) noexcept { return guarded(stop_borrowing); };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(compiled[i]);
  };
}

bool Provider::leaves_body(Ort::ConstGraph body, Ort::ConstNode parent) const {
  // Bodies are offered before the branch or loop that holds them, which is better taken whole.
  if (has_operators_of(parent, body)) return true;
  // BeamSearch and its like take their body's results for host memory, wherever those are.
  return backend_->accelerator() != nullptr && !parent.GetDomain().empty();
}

void Provider::claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  const Ort::ConstNode parent = graph.GetParentNode();
  if (parent != nullptr && leaves_body(graph, parent)) return;

  SourceGraph source = read_graph(graph, Weights::Borrowed);
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
  const std::vector<std::vector<size_t>> groups = group_nodes(source);
  has_whole_model_ = parent == nullptr && groups.size() == 1 && groups[0].size() == nodes.size();
  for (const std::vector<size_t>& group : groups) {
    std::vector<const OrtNode*> members;
    for (const size_t position : group) members.push_back(nodes[position]);
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, members.data(), members.size(), &fusion));
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (source.refusals[i].empty()) continue;
    log_message(logger_, ORT_LOGGING_LEVEL_INFO,
                text("node '{}' ({}) is left to ONNX Runtime: {}", source.nodes[i].label(),
                     source.nodes[i].op_type, source.refusals[i]));
  }
}

}  // namespace nybble::ort_plugin
