// What the probes share: trial data, a deadline and a timer.
#pragma once

#include <chrono>

#include "kernels/cuda/operand.h"
#include "native/cuda/collectives/exchange.h"

namespace octavo::cuda::trial {

constexpr int kWidth = 6144;

template <typename T>
class Temporary {
 public:
  Temporary(Device& device, size_t count)
      : device_(device), count_(count), data_(static_cast<T*>(device.allocate(count * sizeof(T)))) {}

  // After a fault the driver refuses, and the fault is what must be reported.
  ~Temporary() {
    try {
      device_.release(data_);
    } catch (const std::exception&) {
    }
  }

  T* data() const { return data_; }

  template <typename Value>
  void fill(const Value& value) {
    std::vector<T> values(count_);
    for (size_t i = 0; i < count_; i++) values[i] = value(i);
    device_.upload(data_, values.data(), count_ * sizeof(T));
  }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    device_.download(values.data(), data_, count_ * sizeof(T));
    return values;
  }

  // The first index that holds something else.
  template <typename Value>
  std::optional<size_t> mismatch(const Value& value) const {
    const std::vector<T> values = read();
    for (size_t i = 0; i < count_; i++) {
      if (values[i] != value(i)) return i;
    }
    return std::nullopt;
  }

 private:
  Device& device_;
  size_t count_;
  T* data_;
};

struct Reduction {
  Reduction(Device& device, int rows)
      : partial(device, rows * kWidth),
        residual(device, rows * kWidth),
        weight(device, kWidth),
        output(device, rows * operand_row_size(kWidth)) {
    params.partial = partial.data();
    params.residual = residual.data();
    params.weight = weight.data();
    params.output = output.data();
    params.width = kWidth;
    params.epsilon = 1;
  }

  Temporary<float> partial, residual, weight;
  Temporary<uint8_t> output;
  AllReduceParams params{};
};

// The longest that a trial may wait.
std::chrono::nanoseconds deadline(const ProcessGroup& tp_group);

// Seeded bits that any rank can work out for any other.
uint64_t pattern(int round, int rank, size_t index);

// The slowest rank's seconds for one `launch`, in the best of a few batches. `wait` ends a batch.
double time_launches(ProcessGroup& tp_group, const std::function<void()>& launch, const std::function<void()>& wait);

}  // namespace octavo::cuda::trial
