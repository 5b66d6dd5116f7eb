#include "common/formats/json.h"

#include <string>

namespace gemmd {

Json ParseJson(absl::string_view text) {
  return Json::parse(text.begin(), text.end(), /*cb=*/nullptr,
                     /*allow_exceptions=*/false);
}

const Json& GetMember(const Json& object, const char* key) {
  static const Json kNull;
  const auto member = object.find(key);
  return member == object.end() ? kNull : *member;
}

std::string GetString(const Json& value) {
  return value.is_string() ? value.get<std::string>() : std::string();
}

}  // namespace gemmd
