// Makes each allocation of a load and a run fail in turn.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>

#include "fuzz/tensor_memory.h"
#include "harness/case.h"
#include "harness/compare.h"
#include "runtime/session.h"

namespace {

std::atomic<int64_t> allocations_left = -1;  // The one that finds 0 fails.

bool is_last_allocation() {
  if (allocations_left < 0) return false;
  return allocations_left-- == 0;
}

}  // namespace

void* operator new(size_t size, const std::nothrow_t&) noexcept {
  return is_last_allocation() ? nullptr : std::malloc(size);
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace nybble {
namespace {

// Several sections and phases, and steps large enough for the workers.
constexpr const char* kModel =
    "x = f32[n=1,8,40,40]; y = Softmax(MatMul(Conv(x, const f32[8,8,3,3]), const f32[38,38]));"
    "values, _ = TopK(y, [2]); values, NonZero(ReduceMax(x, [2,3]))";

// Calls `attempt` until it gets through with no allocation failed, and `check` after each failure.
int64_t fail_each_allocation(const std::function<void()>& attempt, const std::function<void()>& check) {
  const fuzz::TensorMemory tensors([](size_t) { return is_last_allocation(); });
  for (int64_t allowed = 0;; ++allowed) {
    allocations_left = allowed;
    try {
      attempt();
      if (allocations_left.exchange(-1) >= 0) return allowed;
    } catch (const std::bad_alloc&) {
      EXPECT_LT(allocations_left.exchange(-1), 0);
    }
    check();
  }
}

class NoMemory : public testing::Test {
 protected:
  void expect_right(const Session& session) const {
    const std::vector<Tensor> outputs = session.run(case_.inputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      ASSERT_EQ(harness::compare(outputs[i], expected_[i]).unequal_count(), 0);
  }

  std::unique_ptr<Session> load() const {
    return std::make_unique<Session>(onnx::read_model_bytes(case_.model),
                                     SessionOptions{{.threads = 2}, "cpu"});
  }

  harness::Case case_ = harness::build_case(kModel, 0);
  std::vector<Tensor> expected_ = load()->run(case_.inputs);
};

TEST_F(NoMemory, ALoadThrowsOrIsRight) {
  std::unique_ptr<Session> session;
  const int64_t count = fail_each_allocation([&] { session = load(); },
                                             [&] {
                                               if (session) expect_right(*std::exchange(session, nullptr));
                                             });
  EXPECT_GT(count, 100);
  expect_right(*session);
}

TEST_F(NoMemory, ASessionSurvivesAFailedRun) {
  std::unique_ptr<Session> session = load();
  const int64_t count = fail_each_allocation([&] { session->run(case_.inputs); },
                                             [&] { expect_right(*std::exchange(session, load())); });
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace nybble
