// The three parts of `Addon` in src/addon/types.ts.
#pragma once

#include <memory>

#include "native/napi/fields.h"
#include "native/team/team.h"

namespace octavo::napi {

void export_devices(Napi::Object exports);
void export_formats(Napi::Object exports);
void export_sharing(Napi::Object exports);

// The team behind an object that joinTeam gave.
std::shared_ptr<Team> unwrap_team(const Fields& team);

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
