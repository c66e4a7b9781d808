#include "api/options.h"

#include "base/error.h"

namespace nybble::api {

SessionOptions session_options_from(const nybble_session_options& given) {
  if (given.precision != NYBBLE_PRECISION_EXACT && given.precision != NYBBLE_PRECISION_FAST)
    fail(ErrorKind::InvalidArgument, "no precision has the number {}", given.precision);
  SessionOptions options;
  if (given.backend != nullptr) options.backend = given.backend;
  if (given.device_index != nullptr) options.device = *given.device_index;
  if (given.variant != nullptr) options.variant = given.variant;
  options.threads = given.threads;
  options.precision = given.precision == NYBBLE_PRECISION_FAST ? Precision::Fast : Precision::Exact;
  if (given.vulkan_device != nullptr) options.accelerator = given.vulkan_device->device;
  options.strict = given.strict;
  if (given.warnings.report != nullptr) {
    options.warn = [handler = given.warnings](const std::string& message) {
      handler.report(handler.context, message.c_str());
    };
  }
  return options;
}

CancelScope watch(const nybble_cancellation& cancellation) {
  constexpr int kIntervalMs = 10;
  if (cancellation.requested != nullptr && cancellation.requested(cancellation.context)) throw Cancelled();
  return {cancellation.requested, cancellation.context, kIntervalMs};
}

}  // namespace nybble::api
