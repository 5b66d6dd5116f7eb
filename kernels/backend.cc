#include "kernels/backend.h"

namespace gemmd {

absl::string_view GetStageName(KernelStage stage) {
  switch (stage) {
    case KernelStage::kPack:
      return "pack";
    case KernelStage::kGemm:
      return "gemm";
    case KernelStage::kReduce:
      return "reduce";
    case KernelStage::kTopK:
      return "select";
  }
  return {};
}

}  // namespace gemmd
