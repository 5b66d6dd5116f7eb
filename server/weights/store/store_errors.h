// The errors that the weight store returns to clients.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_STORE_ERRORS_H_
#define GEMMD_SERVER_WEIGHTS_STORE_STORE_ERRORS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gemmd {

// Returns the Unavailable error for an I/O failure that may be transient. It
// carries a payload that distinguishes it from a device failure.
absl::Status MakeStoreOutageError(absl::string_view cause);
bool IsStoreOutage(const absl::Status& status);

// Returns the DataLoss error for the weight `name`.
absl::Status MakeCorruptionError(absl::string_view name,
                                 absl::string_view cause);

// Returns the ResourceExhausted error for a full disk or a reached limit.
absl::Status MakeStoreFullError(absl::string_view cause);

// Converts the status of a file system write into FailedPrecondition (read-only
// directory), ResourceExhausted (full disk) or a store outage. To a client,
// PermissionDenied would refer to its token and NotFound to the weight.
absl::Status TranslateWriteError(const absl::Status& status);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_STORE_ERRORS_H_
