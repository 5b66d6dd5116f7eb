#include "common/formats/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace gemmd {

bool IsFileName(absl::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         std::ranges::none_of(name, [](unsigned char character) {
           return character == '/' || absl::ascii_iscntrl(character);
         });
}

std::string QuoteName(absl::string_view name) {
  return absl::StrCat("\"", absl::CHexEscape(name.substr(0, 255)), "\"");
}

absl::Status MakeReadError(absl::string_view path, absl::string_view reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", path, ": ", reason));
}

}  // namespace gemmd
