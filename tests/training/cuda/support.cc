#include "training/cuda/support.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "harness/bench/norm_expected.h"
#include "training/cuda/norm.h"

namespace nybble::cuda {
namespace {

using enum bench::NormArray;
using bench::NormArray;
using bench::NormPointers;

constexpr int64_t kGuardBytes = 256;
constexpr std::byte kPoison{0xFF};

// Goes through a graph, whose nodes show that nothing is launched but the planned kernels.
template <class Call>
void run_call(Call call, const Device& device, const Target& target, bool is_padded,
              std::vector<std::string>& names) {
  validate(call);
  const NormPlan plan = plan_norm(call, target);
  ASSERT_LE(plan.workspace_bytes, workspace_bytes(call.problem, target));
  const GuardedArray workspace(device, poisoned(DType::U8, {plan.workspace_bytes}), 0, is_padded);
  call.workspace = workspace.address();
  if (plan.count == 0) return;
  const Stream stream(device);
  const CapturedGraph graph = stream.capture([&] {
    for (const KernelLaunch& launch : plan) device.launch(stream.handle(), launch, call);
  });
  EXPECT_EQ(graph.nodes, plan.count);
  stream.replay(graph);
  stream.wait();
  workspace.read();
  for (const KernelLaunch& launch : plan) names.push_back(name_of(launch));
}

bool is_same(const Tensor& a, const Tensor& b) {
  return std::equal(a.data(), a.data() + a.byte_size(), b.data(), b.data() + b.byte_size());
}

}  // namespace

void CudaTest::SetUp() {
  if (const std::string refusal = norm_refusal(0); !refusal.empty()) {
    ASSERT_EQ(std::getenv("NYBBLE_CUDA_MODULE"), nullptr) << refusal;
    GTEST_SKIP() << refusal;
  }
  const size_t count = describe_devices().size();
  while (devices_.size() < count) devices_.push_back(&Device::open(static_cast<int>(devices_.size())));
}

Tensor poisoned(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::fill_n(tensor.mutable_data(), tensor.byte_size(), kPoison);
  return tensor;
}

GuardedArray::GuardedArray(const Device& device, const Tensor& contents, int shift, bool is_padded)
    : stream_(device),
      like_(contents),
      before_(kGuardBytes + shift * size_of(contents.dtype())),
      bytes_(round_up(before_ + contents.byte_size(), kPackBytes) + (is_padded ? kGuardBytes : 0)),
      memory_(allocate(device, bytes_)) {
  Tensor image = poisoned(DType::U8, {bytes_});
  std::copy_n(contents.data(), contents.byte_size(), image.mutable_data() + before_);
  stream_.copy(memory_.get(), image.data(), bytes_);
  stream_.wait();
}

Tensor GuardedArray::read() const {
  Tensor image(DType::U8, {bytes_});
  stream_.copy(image.mutable_data(), memory_.get(), bytes_);
  stream_.wait();
  const std::byte* first = image.data() + before_;
  const auto intact = std::count(image.data(), first, kPoison) +
                      std::count(first + like_.byte_size(), image.data() + bytes_, kPoison);
  EXPECT_EQ(intact, bytes_ - like_.byte_size()) << "a write outside an array";
  return Tensor(like_.dtype(), like_.shape(), first, nullptr).clone();
}

NormCase::NormCase(const NormProblem& of, Random& random, double mean, double spread) : problem(of) {
  const Shape all = {problem.elements()}, channels = {problem.channels};
  arrays[X] = random_tensor(random, problem.dtype, all, mean - spread, mean + spread);
  arrays[Dy] = random_tensor(random, problem.dtype, all, -0.8, 1);
  for (const NormArray array : {Scale, Bias})
    arrays[array] = random_tensor(random, problem.parameter_dtype, channels, -2, 2);
  for (const NormArray array : {Y, Dx}) arrays[array] = poisoned(problem.dtype, all);
  for (const NormArray array : {Mean, Inverse}) arrays[array] = poisoned(DType::F32, {problem.statistics()});
  for (const NormArray array : {Dscale, Dbias}) arrays[array] = poisoned(problem.parameter_dtype, channels);
  if (problem.kind == NormKind::Group) return;
  for (const NormArray array : {OldMean, OldVariance})
    arrays[array] = random_tensor(random, problem.parameter_dtype, channels, 0.5, 2);
  if (problem.frozen) return;
  for (const NormArray array : {NewMean, NewVariance})
    arrays[array] = poisoned(problem.parameter_dtype, channels);
  if (problem.elements_per_statistic() == 1) running.convention = RunningVariance::Biased;
}

std::vector<std::string> NormCase::run(const Device& device, const Target& target) {
  std::array<std::optional<GuardedArray>, kArrays> copies;
  NormPointers pointers = {};
  for (int i = 0; i < kArrays; ++i) {
    if (arrays[i].shape().empty()) continue;
    const Tensor contents = i < Y ? arrays[i] : poisoned(arrays[i].dtype(), arrays[i].shape());
    pointers[i] = copies[i].emplace(device, contents, shifts[i], is_padded).address();
  }
  std::vector<std::string> names;
  run_call(bench::forward_of(problem, pointers, running), device, target, is_padded, names);
  if (runs_backward) run_call(bench::backward_of(problem, pointers), device, target, is_padded, names);
  for (int i = 0; i < kArrays; ++i) {
    if (!copies[i]) continue;
    const Tensor after = copies[i]->read();
    EXPECT_TRUE(i >= Y || is_same(after, arrays[i])) << "input " << i << " has changed";
    arrays[i] = after;
  }
  return names;
}

testing::AssertionResult NormCase::matches_float64() const {
  NormPointers pointers = {};
  for (int i = 0; i < kArrays; ++i) pointers[i] = const_cast<std::byte*>(arrays[i].data());
  bench::NormJudge judge;
  for (int64_t group = 0; group < bench::group_count(problem); ++group) {
    judge.add(bench::forward_of(problem, pointers, running), group);
    if (runs_backward) judge.add(bench::backward_of(problem, pointers), group);
  }
  const std::string fault = judge.verdict().problem;
  return fault.empty() ? testing::AssertionSuccess()
                       : testing::AssertionFailure() << fault << " in " << description();
}

testing::AssertionResult NormCase::has_same_bits(const NormCase& other) const {
  for (int i = Y; i < kArrays; ++i) {
    if (!is_same(arrays[i], other.arrays[i]))
      return testing::AssertionFailure() << "array " << i << " differs in " << description();
  }
  return testing::AssertionSuccess();
}

std::string NormCase::description() const {
  return text("{} {} {}x{}x{}{}, activation {}{}",
              problem.kind == NormKind::Group ? text("{} groups", problem.groups) : "batch",
              name_of(problem.dtype), problem.batch, problem.channels, problem.positions,
              problem.layout == NormLayout::ChannelsLast ? " channels last" : "",
              static_cast<int>(problem.activation), problem.frozen ? ", frozen" : "");
}

Target forced(const Device& device, Path path, int largest_block) {
  Target target = device.target();
  target.path = path;
  target.largest_block = largest_block;
  return target;
}

}  // namespace nybble::cuda
