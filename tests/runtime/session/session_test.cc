// What cannot be seen, or cannot be timed exactly, from outside the library.
#include "runtime/session.h"

#include <gtest/gtest.h>

#include "base/cancel.h"
#include "base/thread_pool.h"
#include "harness/case.h"

namespace {
int throw_count = 0;
}

// The linker sends every throw through here.
extern "C" [[noreturn]] void __real___cxa_throw(void*, void*, void (*)(void*));
extern "C" [[noreturn]] void __wrap___cxa_throw(void* thrown, void* type, void (*destroy)(void*)) {
  ++throw_count;
  __real___cxa_throw(thrown, type, destroy);
}

namespace nybble {
namespace {

TEST(Session, LearnsWhichShapesBroadcast) {
  onnx::Model model = onnx::read_model_bytes(harness::build_case("Add(f32[3], f32[3])", 1).model);
  for (onnx::ValueInfo& input : model.graph.inputs) input.shape->at(0).size = -1;
  SessionOptions options;
  options.backend = "cpu";
  const Session session(std::move(model), options);
  const auto fused = session.program();
  const auto add = [&](const std::vector<int64_t>& b) {
    const std::vector<int64_t> a = {1, 2, 3};
    return session
        .run({{session.inputs()[0].name, Tensor::of_integers(DType::F32, {3}, a)},
              {session.inputs()[1].name, Tensor::of_integers(DType::F32, {std::ssize(b)}, b)}})[0]
        .integers();
  };

  throw_count = 0;
  EXPECT_EQ(add({10}), (Shape{11, 12, 13}));
  EXPECT_GT(std::exchange(throw_count, 0), 0);
  EXPECT_EQ(add({10, 20, 30}), (Shape{11, 22, 33}));
  EXPECT_EQ(session.program(), fused);
  EXPECT_EQ(add({20}), (Shape{21, 22, 23}));
  EXPECT_EQ(throw_count, 0);
}

TEST(Cancel, EndsAJobEarlyAndLeavesThePoolUsable) {
  ThreadPool pool(3);
  std::atomic<int64_t> done = 0;
  {
    const CancelScope scope([](void* count) { return *static_cast<std::atomic<int64_t>*>(count) > 0; }, &done,
                            0);
    EXPECT_THROW(pool.for_each(int64_t{1} << 50, [&](int64_t) { ++done; }), Cancelled);
  }
  done = 0;
  pool.for_each(1000, [&](int64_t) { ++done; });
  EXPECT_EQ(done, 1000);
}

}  // namespace
}  // namespace nybble
