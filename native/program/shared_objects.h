#pragma once

#include <memory>
#include <vector>

namespace octavo {

// At most one object of each type, made on first use and destroyed in reverse order.
class SharedObjects {
 public:
  ~SharedObjects() { clear(); }

  template <typename T, typename Owner>
  T& get(Owner& owner) {
    static char key;
    for (const auto& [its_key, object] : objects_) {
      if (its_key == &key) return *static_cast<T*>(object.get());
    }
    auto object = std::make_shared<T>(owner);
    objects_.emplace_back(&key, object);
    return *object;
  }

  void clear() {
    while (!objects_.empty()) objects_.pop_back();
  }

 private:
  std::vector<std::pair<const void*, std::shared_ptr<void>>> objects_;
};

}  // namespace octavo
