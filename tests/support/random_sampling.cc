#include "support/random_sampling.h"

#include <cmath>

namespace nybble {

NodeId RandomSampling::pool_arg_max() const {
  auto between = [&](int64_t low, int64_t high) { return random_between(random, low, high); };
  Tensor planes = random_tensor(random, DType::F32, {between(1, 3), between(9, 12), between(9, 70)}, -2, 2);
  for (int64_t i = 0; i < planes.size(); ++i)
    planes.set_real(i, i % 53 == 0 ? NAN : i % 3 == 0 ? -INFINITY : std::round(planes.real(i)));
  PoolArgMax op;
  for (WindowAxis& axis : op.window)
    axis = {between(1, 5), between(1, 2),     between(1, 2),     between(0, 3),
            between(0, 3), Padding::Explicit, between(0, 1) == 1};
  return graph.add(op, {input(planes)});
}

NodeId RandomSampling::roi_align() const {
  auto between = [&](int64_t low, int64_t high) { return random_between(random, low, high); };
  const RoiAlign op{
      {between(1, 4), between(1, 7)}, between(0, 2), 0.5F, between(0, 1) == 1, between(0, 1) == 1};
  const Shape images = {2, between(1, 13), between(1, 13), between(0, 1) == 1 ? between(1, 3) : 37};
  return graph.add(op, {input(random_tensor(random, DType::F32, images)),
                        input(random_tensor(random, DType::F32, {9, 4}, -9, 35)),
                        input(random_tensor(random, DType::I32, {9}, -1, 2))});
}

NodeId RandomSampling::fourier(DType dtype, int64_t length) const {
  auto between = [&](int64_t low, int64_t high) { return random_between(random, low, high); };
  const Shape signals = {between(1, 3), length + 9, between(1, 2)};
  return graph.add(Fourier{between(1, length), between(0, 1) == 1},
                   {input(random_tensor(random, dtype, signals)),
                    input(random_tensor(random, DType::I32, {between(1, 13)}, -3, 12)),
                    input(random_tensor(random, dtype, {length}))});
}

}  // namespace nybble
