// What the files of the N-API layer give each other.
#pragma once

#include <memory>

#include "native/distributed/process_group.h"
#include "native/napi/resources.h"

namespace octavo::napi {

// The three parts of `Addon` in src/addon/types.ts.
void export_devices(Napi::Object exports);
void export_formats(Napi::Object exports);
void export_sharing(Napi::Object exports);

// The `Device` of src/addon/types.ts, over a back end.
Napi::Object wrap_device(Napi::Env env, std::unique_ptr<Backend> backend);

// Reads a list of operations, checks every format and shape, and has the back end prepare each.
Program compile(Backend& backend, const Resources& resources, const Napi::Value& operations);

Tuning read_tuning(const Fields& fields);

// The process group behind an object that joinProcessGroup gave.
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
