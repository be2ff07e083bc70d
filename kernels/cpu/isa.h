// Each file in kernels/cpu/isa/ is compiled once for each instruction set, into the namespace that OCTAVO_ISA names.
// The linker keeps one copy of an inline function, so whatever those files define or instantiate must lie in that
// namespace, be static, or be trivial: keep standard containers and algorithms out of them.
#pragma once

namespace octavo::cpu {

// kAvx512Vnni runs the avx512 code, which may then also use VNNI.
enum class Isa { kPortable, kAvx2, kAvx512, kAvx512Vnni };

// Declares a function in each instruction set's namespace.
#define OCTAVO_PER_ISA(...) \
  namespace portable {      \
  __VA_ARGS__;              \
  }                         \
  namespace avx2 {          \
  __VA_ARGS__;              \
  }                         \
  namespace avx512 {        \
  __VA_ARGS__;              \
  }

// The version of such a function for `isa`.
#if defined(__x86_64__)
#define OCTAVO_FOR_ISA(isa, function)                                     \
  ((isa) >= ::octavo::cpu::Isa::kAvx512 ? ::octavo::cpu::avx512::function \
   : (isa) == ::octavo::cpu::Isa::kAvx2 ? ::octavo::cpu::avx2::function   \
                                        : ::octavo::cpu::portable::function)
#else
#define OCTAVO_FOR_ISA(isa, function) (static_cast<void>(isa), ::octavo::cpu::portable::function)
#endif

}  // namespace octavo::cpu
