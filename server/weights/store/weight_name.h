// Validation and quoting of weight names and versions.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_NAME_H_
#define GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_NAME_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gemmd {

inline constexpr size_t kMaxNameBytes = 255;
inline constexpr size_t kHashDigits = 32;

// A valid name has 1 to kMaxNameBytes bytes, and no control characters.
absl::Status ValidateWeightName(absl::string_view name);

// Returns true if `text` is kHashDigits lowercase hexadecimal digits.
bool IsHash(absl::string_view text);

// Returns `text` quoted and escaped for an error message or a log line. Text
// longer than kMaxNameBytes is truncated.
std::string QuoteText(absl::string_view text);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_NAME_H_
