// The contents of a file in names/, which maps a weight name to its current
// version. docs/weights.md specifies the format.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_NAME_ENTRY_H_
#define GEMMD_SERVER_WEIGHTS_STORE_NAME_ENTRY_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/weights/store/weight.h"

namespace gemmd {

// The format tag of a plain weight's entry and version file. It stays at 1 so
// that a format 1 daemon that shares the directory can serve plain weights.
inline constexpr char kPlainWeightFormat[] = "gemmd 1";

// The size limit of an entry in any format.
inline constexpr int64_t kMaxEntryBytes = 4096;

// Returns the key of `name`, which is also the filename of its entry.
std::string HashWeightName(absl::string_view name);

std::string SerializeEntry(const WeightInfo& weight);

// Parses `text`, the contents of names/`key`.
//
// FailedPrecondition: the entry is intact, but in a later format.
// DataLoss:           the entry is corrupt, or belongs to another key.
absl::StatusOr<WeightInfo> ParseEntry(absl::string_view key,
                                      absl::string_view text);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_NAME_ENTRY_H_
