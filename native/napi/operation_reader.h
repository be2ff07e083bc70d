// What the generated readers of operations are made of.
#pragma once

#include <algorithm>

#include "native/napi/resources.h"

namespace octavo::napi {

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

class OperationReader : public Fields {
 public:
  using Formats = std::initializer_list<Format>;

  OperationReader(const Fields& fields, const Resources& resources, Extent& capacity)
      : Fields(fields), resources_(resources), capacity_(capacity) {}

  OperationReader with(const Fields& fields) const { return {fields, resources_, capacity_}; }

  const Matrix& matrix(const char* key) const { return resources_.matrices.get(value(key), key); }

  [[gnu::noinline]] const Buffer& buffer(const char* key, Formats formats, std::optional<int> width) const {
    const Buffer& buffer = resources_.buffers.get(value(key), key);
    if (std::ranges::count(formats, buffer.format) == 0)
      throw std::runtime_error(std::string(key) + " has the wrong format");
    if (width && buffer.width != width) {
      throw std::runtime_error(std::string(key) + " is " + std::to_string(buffer.width) + " wide, not " +
                               std::to_string(*width));
    }
    return buffer;
  }

  // Lowers the program's capacity to the buffer's height.
  const Buffer& batched(const char* key, Formats formats, std::optional<int> width, bool over_outputs) const {
    const Buffer& found = buffer(key, formats, width);
    int& capacity = over_outputs ? capacity_.outputs : capacity_.rows;
    capacity = std::min(capacity, found.rows);
    return found;
  }

 private:
  const Resources& resources_;
  Extent& capacity_;
};

}  // namespace octavo::napi
