// Validation and quoting of the tensor and file names found in untrusted files.

#ifndef GEMMD_COMMON_FORMATS_NAMES_H_
#define GEMMD_COMMON_FORMATS_NAMES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gemmd {

// Returns whether `name` is a single, printable path component.
bool IsFileName(absl::string_view name);

// Returns the first 255 bytes of `name`, escaped and in double quotes.
std::string QuoteName(absl::string_view name);

// Returns InvalidArgument with the message "cannot read <path>: <reason>".
absl::Status MakeReadError(absl::string_view path, absl::string_view reason);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_NAMES_H_
