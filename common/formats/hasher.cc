#include "common/formats/hasher.h"

#include <xxhash.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace gemmd {

Hasher::Hasher(absl::string_view initial_bytes) : state_(XXH3_createState()) {
  XXH3_128bits_reset(state_.get());
  Add(initial_bytes);
}

Hasher::Hasher(const TensorSpec& spec)
    : Hasher(absl::StrCat(GetDTypeName(spec.dtype), " ",
                          absl::StrJoin(spec.dims, " "), "\n")) {}

void Hasher::Add(absl::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
}

std::string Hasher::GetHexDigest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

void Hasher::StateDeleter::operator()(XXH3_state_s* state) const {
  XXH3_freeState(state);
}

}  // namespace gemmd
