#include "server/auth/token_file.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/file.h"
#include "common/base/status_macros.h"

namespace gemmd {

absl::StatusOr<bool> TokenFile::Reload() {
  const std::optional<std::string> previous_text =
      std::exchange(previous_text_, std::nullopt);
  GEMMD_ASSIGN_OR_RETURN(const File file, File::Open(path_));
  GEMMD_ASSIGN_OR_RETURN(std::string text, file.ReadHead(kMaxFileBytes + 1));
  previous_text_ = text;
  const bool is_unchanged = text == previous_text;
  if (is_unchanged && is_previous_text_valid_) return false;

  const bool is_too_large = std::ssize(text) > kMaxFileBytes;
  if (is_too_large) text.resize(text.rfind('\n') + 1);  // Complete lines only.
  auto [tokens, status] = TokenTable::Parse(text);
  if (is_too_large) {
    status = absl::InvalidArgumentError(absl::StrCat(
        "it is longer than the limit of ", kMaxFileBytes, " bytes"));
  }
  is_previous_text_valid_ = status.ok();
  if (status.ok()) {
    tokens_ = std::move(tokens);
    return true;
  }
  if (is_unchanged) tokens_ = tokens_.IntersectWith(tokens);
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", path_, ": ", status.message()));
}

}  // namespace gemmd
