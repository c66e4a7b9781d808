#include "nybble/norm.h"

#include "api/boundary.h"
#include "api/tensors.h"
#include "training/direct_norm.h"

using namespace nybble;

namespace {

DType element_type(nybble_dtype given) {
  if (given.code == 0 && given.bits == 0 && given.lanes == 0) return DType::F32;
  return api::dtype_from(given).value_or(DType::Bool);  // Validation names the types that will do.
}

int choice(int32_t value, int32_t last, const char* name) {
  if (value < 0 || value > last)
    fail(ErrorKind::InvalidArgument, "norm: no {} has the number {}", name, value);
  return value;
}

struct Request {
  explicit Request(const nybble_norm_problem* pointer) {
    const nybble_norm_problem given = api::read_options(api::required(pointer, "problem"));
    const int kind = choice(given.kind, NYBBLE_NORM_BATCH_FROZEN, "kind");
    problem = {.kind = kind == NYBBLE_NORM_GROUP ? NormKind::Group : NormKind::Batch,
               .layout = static_cast<NormLayout>(choice(given.layout, NYBBLE_CHANNELS_LAST, "layout")),
               .dtype = element_type(given.dtype),
               .parameter_dtype = element_type(given.parameter_dtype),
               .batch = given.batch,
               .channels = given.channels,
               .positions = given.positions,
               .groups = given.groups,
               .epsilon = given.epsilon,
               .activation = static_cast<NormActivation>(
                   choice(given.activation, NYBBLE_ACTIVATION_SILU, "activation")),
               .frozen = kind == NYBBLE_NORM_BATCH_FROZEN};
    if (choice(given.device.type, NYBBLE_DEVICE_CUDA_HOST, "device type") == NYBBLE_DEVICE_CUDA) {
      place.cuda_device = given.device.index;
    } else {
      place.threads = shared_threads(given.threads);
    }
    workspace_size = norm_workspace_bytes(problem, place);
  }

  // Reads the fields that both directions start with.
  template <class Arguments>
  Arguments take(const Arguments* pointer) {
    const Arguments given = api::read_options(api::required(pointer, "arguments"));
    const size_t offered = given.workspace == nullptr ? 0 : given.workspace_size;
    if (offered < workspace_size)
      fail(ErrorKind::InvalidArgument, "norm: the workspace has {} bytes, but needs {}", offered,
           workspace_size);
    place.stream = given.stream;
    return given;
  }

  NormProblem problem;
  NormPlace place;
  size_t workspace_size = 0;
};

}  // namespace

nybble_status nybble_norm_workspace_size(const nybble_norm_problem* problem, size_t* byte_count) {
  return api::guarded([&] { *api::required(byte_count, "byte_count") = Request(problem).workspace_size; });
}

nybble_status nybble_norm_forward(const nybble_norm_problem* problem,
                                  const nybble_norm_forward_arguments* arguments) {
  return api::guarded([&] {
    Request request(problem);
    const auto given = request.take(arguments);
    const RunningStatistics running{
        given.running_mean,
        given.running_variance,
        given.new_running_mean,
        given.new_running_variance,
        given.batch_weight,
        given.biased_running_variance ? RunningVariance::Biased : RunningVariance::Unbiased};
    run_norm(NormForward{request.problem, given.x, given.scale, given.bias, given.y, given.mean,
                         given.inverse_deviation, running, given.workspace},
             request.place);
  });
}

nybble_status nybble_norm_backward(const nybble_norm_problem* problem,
                                   const nybble_norm_backward_arguments* arguments) {
  return api::guarded([&] {
    Request request(problem);
    const auto given = request.take(arguments);
    run_norm(NormBackward{request.problem, given.x, given.dy, given.scale, given.bias, given.mean,
                          given.inverse_deviation, given.dx, given.dscale, given.dbias, given.workspace},
             request.place);
  });
}
