// Reading JavaScript values, with errors that name the field.
#pragma once

#include <napi.h>

#include <climits>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace octavo::napi {

using Call = const Napi::CallbackInfo&;

// A whole number from `min` to `max`.
int64_t to_integer(const Napi::Value& value, const std::string& what, int64_t min = 0, int64_t max = INT_MAX);

// The contents of a typed array of that type.
std::span<uint8_t> to_bytes(const Napi::Value& value, napi_typedarray_type type, const char* what);

std::vector<Napi::Value> to_items(const Napi::Value& value, const char* what);

template <typename T>
std::span<T> to_span(const Napi::Value& value, napi_typedarray_type type, const char* what) {
  const std::span<uint8_t> bytes = to_bytes(value, type, what);
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

class Fields {
 public:
  Fields(const Napi::Value& value, const std::string& what);

  bool has(const char* key) const;
  Napi::Value value(const char* key) const;
  int integer(const char* key, int min = 0, int max = INT_MAX) const;
  size_t size(const char* key) const;
  float real(const char* key) const;
  bool flag(const char* key) const;
  std::string text(const char* key) const;
  Fields child(const char* key) const;
  std::vector<Fields> children(const char* key) const;
  std::vector<int32_t> integers(const char* key) const;

  // The index of the field's text among `names`, as an enumerator.
  template <typename Enum>
  Enum choice(const char* key, std::initializer_list<const char*> names) const {
    return static_cast<Enum>(index_among(key, names));
  }

 private:
  int index_among(const char* key, std::initializer_list<const char*> names) const;

  Napi::Object object_;
};

}  // namespace octavo::napi
