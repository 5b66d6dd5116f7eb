#include "server/weights/store/weight_name.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gemmd {

absl::Status ValidateWeightName(absl::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes &&
      std::none_of(name.begin(), name.end(), absl::ascii_iscntrl)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the weight name %s has %d bytes; expected 1 to %d, with no control "
      "characters",
      QuoteText(name), name.size(), kMaxNameBytes));
}

bool IsHash(absl::string_view text) {
  return text.size() == kHashDigits &&
         text.find_first_not_of("0123456789abcdef") == absl::string_view::npos;
}

std::string QuoteText(absl::string_view text) {
  // Truncation may split a UTF-8 sequence, so truncated text is fully escaped.
  return absl::StrCat(
      "\"",
      text.size() <= kMaxNameBytes
          ? absl::Utf8SafeCHexEscape(text)
          : absl::CHexEscape(text.substr(0, kHashDigits)) + "...",
      "\"");
}

}  // namespace gemmd
