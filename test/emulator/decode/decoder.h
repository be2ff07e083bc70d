#pragma once

#include "ptx/module.h"

namespace emulator {

Kernel decode_kernel(const Module& module, const Function& entry);

}  // namespace emulator
