// The lookup key and the result of the weight cache.

#ifndef GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_HANDLE_H_
#define GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_HANDLE_H_

#include <memory>

#include "absl/strings/string_view.h"
#include "kernels/problem.h"
#include "server/weights/store/weight.h"

namespace gemmd {

// Does not own its strings.
struct WeightQuery {
  absl::string_view name;
  absl::string_view version;  // A pinned version, or empty for the current one.
  WeightUse use = WeightUse::kB;
  // The version that the client last put. If the cached current version
  // differs, the entry is read again from the directory.
  absl::string_view seen_version;
};

// One version of a weight in device memory.
struct ResidentWeight {
  WeightInfo info;
  // Usable as Problem::b. `batch_stride` is 0 unless the weight holds several
  // matrices. For kEpilogueOperand, only `data` is meaningful.
  Operand operand;
};

// Keeps a weight resident and unmodified, even after it is replaced or deleted.
// Release it as soon as the device has finished, because a cache miss may be
// waiting for its memory. Releasing is cheap, and allowed on any thread.
using WeightHandle = std::shared_ptr<const ResidentWeight>;

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_HANDLE_H_
