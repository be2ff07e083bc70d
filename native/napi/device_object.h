#pragma once

#include <memory>

#include "native/napi/fields.h"
#include "native/program/backend.h"

namespace octavo::napi {

// The `Device` of src/addon/types.ts, over a back end.
Napi::Object wrap_device(Napi::Env env, std::unique_ptr<Backend> backend);

}  // namespace octavo::napi
