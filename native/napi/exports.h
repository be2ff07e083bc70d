// The three parts of `Addon` in src/addon/types.ts.
#pragma once

#include <memory>

#include "native/distributed/process_group.h"
#include "native/napi/fields.h"

namespace octavo::napi {

void export_devices(Napi::Object exports);
void export_formats(Napi::Object exports);
void export_sharing(Napi::Object exports);

// The team behind an object that joinProcessGroup gave.
std::shared_ptr<ProcessGroup> unwrap_process_group(const Fields& tp_group);

template <typename Function>
void export_function(Napi::Object exports, const char* name, Function function) {
  exports.Set(name, Napi::Function::New(exports.Env(), function, name));
}

template <typename Items, typename Convert>
Napi::Array to_array(Napi::Env env, const Items& items, Convert convert) {
  Napi::Array array = Napi::Array::New(env);
  for (const auto& item : items) array.Set(array.Length(), convert(item));
  return array;
}

}  // namespace octavo::napi
