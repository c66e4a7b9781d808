#include "quantize/covariances.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/npy.h"
#include "onnx/writer.h"
#include "quantize/lanes.h"

namespace nybble::quantize {
namespace {

constexpr int64_t kMostStageSums = 8 << 20;
constexpr int64_t kMostCarriedBytes = 512 << 20;  // Samples beyond it are dropped.
constexpr int64_t kRowsPerProduct = 1024;

// Collects the rows of short samples, so that each product is long enough to be efficient.
class CovarianceSum {
 public:
  CovarianceSum(Covariance wanted, const LinearAlgebra& algebra)
      : covariance_(std::move(wanted)), algebra_(algebra) {
    covariance_.sums = zero_matrix(covariance_.width, covariance_.width);
  }

  void add(const Tensor& values) {
    const Tensor reals = convert_saved_array(values, DType::F32);
    pending_.insert(pending_.end(), reals.data<float>(), reals.data<float>() + reals.size());
    if (std::ssize(pending_) >= kRowsPerProduct * covariance_.width) flush();
  }

  const Covariance& flush() {
    if (pending_.empty()) return covariance_;
    const Tensor rows(DType::F32, {std::ssize(pending_) / covariance_.width, covariance_.width},
                      pending_.data(), nullptr);
    const Tensor more = algebra_.multiply_transposed(rows, rows);
    auto* sums = covariance_.sums.mutable_data<float>();
    int64_t i = 0;
    for (; i + kLanes <= more.size(); i += kLanes) lanes_at(sums + i) += lanes_at(more.data<float>() + i);
    for (; i < more.size(); ++i) sums[i] += more.data<float>()[i];
    covariance_.rows += rows.shape()[0];
    pending_.clear();
    return covariance_;
  }

 private:
  Covariance covariance_;
  const LinearAlgebra& algebra_;
  std::vector<float> pending_;
};

// Runs a graph on all samples, one stage of it after another.
class StagedRun {
 public:
  StagedRun(const SourceGraph& source, std::span<const Feeds> samples, const Runner& runner)
      : source_(source),
        runner_(runner),
        known_(samples.begin(), samples.end()),
        done_(source.nodes().size()) {}

  // Calls use(position in `names`, its value) for each sample. If it `carries`, later stages start where it
  // ends.
  void run(std::vector<std::string> names, bool carries,
           const std::function<void(size_t, const Tensor&)>& use) {
    const size_t wanted = names.size();
    std::set<size_t> nodes;
    const onnx::Model stage = stage_for(names, nodes);
    std::erase_if(nodes, [&](size_t position) { return done_[position]; });
    for (size_t position : nodes) done_[position] = true;
    for (size_t position : nodes) {
      for (const std::string& name : source_.nodes()[position].outputs) {
        if (carries && is_needed_later(name) && std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
    const std::unique_ptr<Session> session = runner_.open(stage, names);
    int64_t bytes = 0;
    for (size_t sample = 0; sample < known_.size(); ++sample) {
      Feeds& known = known_[sample];
      Feeds feeds;
      for (const onnx::ValueInfo& input : stage.graph.inputs) feeds[input.name] = known.at(input.name);
      const std::vector<Tensor> outputs = session->run(feeds);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (i < wanted) use(i, outputs[i]);
        // Sizes are cheap to compute again, and the importer can then see through them.
        if (carries && is_float(outputs[i].dtype())) known[names[i]] = outputs[i];
      }
      std::erase_if(known, [&](const auto& entry) {
        return source_.producer(entry.first) && !is_needed_later(entry.first);
      });
      for (const auto& [name, tensor] : known) bytes += tensor.byte_size();
      if (bytes > kMostCarriedBytes) known_.resize(sample + 1);
    }
  }

 private:
  bool is_needed_later(const std::string& name) const {
    return !source_.is_constant(name) &&
           std::ranges::any_of(source_.readers(name), [&](size_t reader) { return !done_[reader]; });
  }

  onnx::ValueInfo declaration_of(const std::string& name) const {
    const auto& inputs = source_.model().graph.inputs;
    if (const auto own = std::ranges::find(inputs, name, &onnx::ValueInfo::name); own != inputs.end())
      return *own;
    const Tensor& first = known_[0].at(name);
    onnx::ValueInfo info = onnx::value_info(name, first.dtype(), first.shape());
    for (const Feeds& known : known_) {
      const Shape& shape = known.at(name).shape();
      if (shape.size() != first.shape().size()) return {name, info.data_type};
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != first.shape()[axis]) (*info.shape)[axis].size = -1;
      }
    }
    return info;
  }

  // The part of the model that computes `names` from what is known.
  onnx::Model stage_for(std::vector<std::string> pending, std::set<size_t>& nodes) const {
    onnx::Model stage = source_.model();
    stage.graph = {};
    Names seen;
    while (!pending.empty()) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(name).second) continue;
      if (known_[0].contains(name)) {
        stage.graph.inputs.push_back(declaration_of(name));
      } else if (const onnx::NodeProto* node = source_.producer(name)) {
        if (nodes.insert(node - source_.nodes().data()).second)
          std::ranges::copy(names_used_by(*node), std::back_inserter(pending));
      }
    }
    for (size_t position : nodes) {
      for (const std::string& name : stage.graph.nodes.emplace_back(source_.nodes()[position]).outputs)
        std::erase_if(stage.graph.inputs, [&](const onnx::ValueInfo& input) { return input.name == name; });
    }
    std::ranges::copy_if(source_.model().graph.initializers, std::back_inserter(stage.graph.initializers),
                         [&](const onnx::TensorProto& tensor) { return seen.contains(tensor.name); });
    return stage;
  }

  const SourceGraph& source_;
  const Runner& runner_;
  std::vector<Feeds> known_;  // By sample: its inputs, and what the later stages need of the earlier.
  std::vector<bool> done_;
};

}  // namespace

void for_each_covariance(const SourceGraph& source, std::span<const Covariance> wanted,
                         std::span<const Feeds> samples, const Runner& runner, const LinearAlgebra& algebra,
                         const std::function<void(const Covariance&)>& visit) {
  std::optional<StagedRun> staged(std::in_place, source, samples, runner);
  bool carries = true;
  while (!wanted.empty()) {
    std::vector<CovarianceSum> sums;
    std::vector<std::string> names;
    for (int64_t size = 0; names.size() < wanted.size() && size < kMostStageSums;) {
      const Covariance& next = wanted[names.size()];
      size += next.width * next.width;
      sums.emplace_back(next, algebra);
      names.push_back(next.name);
    }
    try {
      staged->run(names, carries, [&](size_t i, const Tensor& values) { sums[i].add(values); });
    } catch (const Error&) {
      // Some graphs cannot be cut, as where a sequence crosses. Then each stage starts from the inputs.
      if (!std::exchange(carries, false)) throw;
      staged.emplace(source, samples, runner);
      continue;
    }
    for (CovarianceSum& sum : sums) visit(sum.flush());
    wanted = wanted.subspan(names.size());
  }
}

}  // namespace nybble::quantize
