// Early returns for absl::Status and absl::StatusOr, which Abseil lacks.

#ifndef GEMMD_COMMON_BASE_STATUS_MACROS_H_
#define GEMMD_COMMON_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define GEMMD_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status gemmd_status = (expression); !gemmd_status.ok()) { \
      return gemmd_status;                                              \
    }                                                                   \
  } while (false)

// GEMMD_ASSIGN_OR_RETURN(const File file, File::Open(path));
#define GEMMD_ASSIGN_OR_RETURN(target, ...)                                  \
  GEMMD_ASSIGN_OR_RETURN_IMPL(GEMMD_CONCAT(gemmd_result_, __LINE__), target, \
                              __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GEMMD_ASSIGN_OR_RETURN_IMPL(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!result.ok()) return std::move(result).status();   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define GEMMD_CONCAT(a, b) GEMMD_CONCAT_TOKENS(a, b)
#define GEMMD_CONCAT_TOKENS(a, b) a##b

#endif  // GEMMD_COMMON_BASE_STATUS_MACROS_H_
