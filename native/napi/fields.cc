#include "native/napi/fields.h"

#include <cmath>
#include <stdexcept>

namespace octavo::napi {
namespace {

void expect(bool holds, const std::string& what, const char* kind) {
  if (!holds) throw std::runtime_error(what + " should be " + kind);
}

}  // namespace

int64_t to_integer(const Napi::Value& value, const std::string& what, int64_t min, int64_t max) {
  const double number = value.IsNumber() ? value.As<Napi::Number>().DoubleValue() : NAN;
  if (number >= min && number <= max && number == std::floor(number)) return static_cast<int64_t>(number);
  throw std::runtime_error(what + " should be a whole number from " + std::to_string(min) + " to " +
                           std::to_string(max) + ", not " + value.ToString().Utf8Value());
}

std::span<uint8_t> to_bytes(const Napi::Value& value, napi_typedarray_type type, const char* what) {
  expect(value.IsTypedArray() && value.As<Napi::TypedArray>().TypedArrayType() == type, what,
         type == napi_int32_array     ? "an Int32Array"
         : type == napi_float32_array ? "a Float32Array"
                                      : "a Uint8Array");
  void* data;
  napi_get_typedarray_info(value.Env(), value, nullptr, nullptr, &data, nullptr, nullptr);
  return {static_cast<uint8_t*>(data), value.As<Napi::TypedArray>().ByteLength()};
}

std::vector<Napi::Value> to_items(const Napi::Value& value, const char* what) {
  expect(value.IsArray(), what, "an array");
  const Napi::Array array = value.As<Napi::Array>();
  std::vector<Napi::Value> items;
  for (uint32_t i = 0; i < array.Length(); i++) items.push_back(array.Get(i));
  return items;
}

Fields::Fields(const Napi::Value& value, const std::string& what) {
  expect(value.IsObject(), what, "an object");
  object_ = value.As<Napi::Object>();
}

bool Fields::has(const char* key) const { return !value(key).IsUndefined(); }

Napi::Value Fields::value(const char* key) const { return object_.Get(key); }

int Fields::integer(const char* key, int min, int max) const { return to_integer(value(key), key, min, max); }

size_t Fields::size(const char* key) const { return to_integer(value(key), key, 0, int64_t{1} << 53); }

float Fields::real(const char* key) const {
  expect(value(key).IsNumber(), key, "a number");
  return value(key).As<Napi::Number>().FloatValue();
}

bool Fields::flag(const char* key) const {
  expect(value(key).IsBoolean(), key, "a boolean");
  return value(key).As<Napi::Boolean>();
}

std::string Fields::text(const char* key) const {
  expect(value(key).IsString(), key, "a string");
  return value(key).As<Napi::String>();
}

Fields Fields::child(const char* key) const { return {value(key), key}; }

std::vector<Fields> Fields::children(const char* key) const {
  std::vector<Fields> fields;
  for (const Napi::Value& item : to_items(value(key), key)) fields.emplace_back(item, key);
  return fields;
}

std::vector<int32_t> Fields::integers(const char* key) const {
  std::vector<int32_t> numbers;
  for (const Napi::Value& item : to_items(value(key), key)) numbers.push_back(to_integer(item, key));
  return numbers;
}

int Fields::index_among(const char* key, std::initializer_list<const char*> names) const {
  const std::string given = text(key);
  for (size_t i = 0; i < names.size(); i++) {
    if (given == names.begin()[i]) return i;
  }
  throw std::runtime_error(std::string(key) + " cannot be " + given);
}

}  // namespace octavo::napi
