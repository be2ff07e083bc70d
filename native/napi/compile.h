#pragma once

#include "native/napi/resources.h"

namespace octavo::napi {

// Reads a list of operations, checks every format and shape, and has the back end prepare each.
Program compile(Backend& backend, const Resources& resources, const Napi::Value& operations);

}  // namespace octavo::napi
