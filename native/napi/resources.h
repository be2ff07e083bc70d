#pragma once

#include <atomic>
#include <map>
#include <stdexcept>

#include "native/napi/fields.h"
#include "native/program/backend.h"

namespace octavo::napi {

// Things that JavaScript refers to by an object with an id. Ids are unique in the process, so that another device's
// are never taken for one of ours.
template <typename T>
class Registry {
 public:
  Napi::Object add(Napi::Object handle, T item) {
    static std::atomic<int> next_id{0};
    const int id = next_id++;
    items_.emplace(id, std::move(item));
    handle.Set("id", id);
    return handle;
  }

  const T& get(const Napi::Value& handle, const char* what) const {
    const auto found = items_.find(Fields(handle, what).integer("id"));
    if (found == items_.end()) throw std::runtime_error(std::string(what) + " was released, or is another device's");
    return found->second;
  }

  void remove(const Napi::Value& handle) { items_.erase(Fields(handle, "handle").integer("id")); }

 private:
  std::map<int, T> items_;
};

struct Resources {
  Registry<Buffer> buffers;
  Registry<Matrix> matrices;
  Registry<std::unique_ptr<OffloadedExperts>> experts;
  Registry<Program> programs;
};

}  // namespace octavo::napi
