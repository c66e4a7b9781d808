#pragma once

#include "base/cancel.h"
#include "nybble/nybble.h"
#include "runtime/options.h"

struct nybble_vulkan_device {
  std::shared_ptr<const nybble::Device> device;
};

namespace nybble::api {

SessionOptions session_options_from(const nybble_session_options& given);

// Throws at once if the caller has already cancelled.
CancelScope watch(const nybble_cancellation& cancellation);

}  // namespace nybble::api
