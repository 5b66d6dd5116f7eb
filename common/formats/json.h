// Non-throwing access to untrusted JSON.

#ifndef GEMMD_COMMON_FORMATS_JSON_H_
#define GEMMD_COMMON_FORMATS_JSON_H_

#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/string_view.h"

namespace gemmd {

using Json = nlohmann::json;

// Returns a value whose is_discarded() is true if `text` is not valid JSON.
Json ParseJson(absl::string_view text);

// Returns a JSON null if `object` is not an object or has no member `key`.
const Json& GetMember(const Json& object, const char* key);

// Returns an empty string if `value` is not a string.
std::string GetString(const Json& value);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_JSON_H_
