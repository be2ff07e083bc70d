// Makes a handler of a function of one lane's values. The function's own types say how its operands are read: bool is
// a predicate, and a 64-bit type takes two slots. It runs on idle lanes too, so it must not trap.
#pragma once

#include <type_traits>
#include <utility>

#include "isa/isa.h"

namespace emulator {

template <class T>
struct LaneReader {
  const u32* words;
  LaneReader(const Warp& warp, Operand operand) : words(warp.slot(operand)) {}
  T operator[](u32 lane) const {
    if constexpr (sizeof(T) == 8)
      return bits_as<T>(u64(words[lane + kLanes]) << 32 | words[lane]);
    else
      return bits_as<T>(words[lane]);
  }
};

template <>
struct LaneReader<bool> {
  u32 bits;
  LaneReader(const Warp& warp, Operand operand) : bits(warp.predicate(operand)) {}
  bool operator[](u32 lane) const { return has_lane(bits, lane); }
};

template <class Function, class Result, class... Readers>
[[gnu::always_inline]] inline void apply_to_lanes(const Warp& warp, Operand result, Readers... sources) {
  const u32 mask = warp.mask;
  u32* to = warp.slot(result);
  if constexpr (std::is_same_v<Result, bool>) {
    warp.set_predicate(result, lanes_where([&](u32 lane) { return Function{}(sources[lane]...); }));
  } else if constexpr (sizeof(Result) == 8) {
    Slot low, high;
    EACH_LANE(lane) {
      const u64 value = bits_as<u64>(Function{}(sources[lane]...));
      low.lane[lane] = u32(value);
      high.lane[lane] = u32(value >> 32);
    }
    write_lanes(to, low, mask);
    write_lanes(to + kLanes, high, mask);
  } else {
    Slot values;
    EACH_LANE(lane) values.lane[lane] = bits_as<u32>(Function{}(sources[lane]...));
    write_lanes(to, values, mask);
  }
}

template <class Function, class Method = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Sources>
struct Lanewise<Function, Result (Function::*)(Sources...) const> {
  static constexpr u32 kSources = sizeof...(Sources);
  static constexpr bool kWideResult = sizeof(Result) == 8;

  template <size_t... kIndex>
  [[gnu::always_inline]] static void apply(const Warp& warp, const Op* op, std::index_sequence<kIndex...>) {
    apply_to_lanes<Function, Result>(warp, op->words[0], LaneReader<Sources>(warp, op->words[1 + kIndex])...);
  }
  [[gnu::flatten]] static const Op* run(Warp& warp, const Op* op) {
    apply(warp, op, std::index_sequence_for<Sources...>{});
    return op + 1;
  }
};

// A handler with what a decoder needs to know of it.
struct LaneFunction {
  Handler run = nullptr;
  u32 sources = 0;
  bool wide_result = false;

  LaneFunction() = default;
  template <class Function>
  LaneFunction(Function)
      : run(Lanewise<Function>::run),
        sources(Lanewise<Function>::kSources),
        wide_result(Lanewise<Function>::kWideResult) {}
};

inline LaneFunction choose(bool first, LaneFunction if_so, LaneFunction if_not) { return first ? if_so : if_not; }

// Picks by an integer type's sign and width.
inline LaneFunction by_integer(Type type, LaneFunction u32s, LaneFunction i32s, LaneFunction u64s, LaneFunction i64s) {
  return type.wide() ? choose(type.is_signed(), i64s, u64s) : choose(type.is_signed(), i32s, u32s);
}

void compute(Instruction& in, LaneFunction function, Operand result, const Words& sources);
Operand computed(Instruction& in, LaneFunction function, const Words& sources);

// Applies a function to the instruction's own arguments. Narrow integers are extended first only where `extend` is set.
bool map_arguments(Instruction& in, LaneFunction function, bool extend = false);

}  // namespace emulator
