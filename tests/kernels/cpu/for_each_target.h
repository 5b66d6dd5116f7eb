// Runs a test on each Highway target (instruction set) that this CPU supports.

#ifndef GEMMD_TESTS_KERNELS_CPU_FOR_EACH_TARGET_H_
#define GEMMD_TESTS_KERNELS_CPU_FOR_EACH_TARGET_H_

#include <cstdint>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace gemmd::cpu {

// Calls `run_test(has_fma)` once per target.
void ForEachTarget(const auto& run_test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    run_test(/*has_fma=*/target != HWY_SCALAR && target != HWY_EMU128);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace gemmd::cpu

#endif  // GEMMD_TESTS_KERNELS_CPU_FOR_EACH_TARGET_H_
