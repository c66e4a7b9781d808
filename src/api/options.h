#pragma once

#include "base/cancel.h"
#include "nybble/nybble.h"
#include "runtime/options.h"

namespace nybble::api {

SessionOptions session_options_from(const nybble_session_options& given);

// Throws at once if the caller has already cancelled.
CancelScope watch(const nybble_cancellation& cancellation);

}  // namespace nybble::api
