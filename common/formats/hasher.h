// The hash that is both a weight's version and its checksum.

#ifndef GEMMD_COMMON_FORMATS_HASHER_H_
#define GEMMD_COMMON_FORMATS_HASHER_H_

#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "common/tensor/tensor.h"

struct XXH3_state_s;

namespace gemmd {

// Incremental 128-bit XXH3. Not thread-safe.
class Hasher {
 public:
  explicit Hasher(absl::string_view initial_bytes);

  // Hashes the dtype and dims. After the elements are added, the digest is the
  // weight's version.
  explicit Hasher(const TensorSpec& spec);

  void Add(absl::string_view bytes);
  std::string GetHexDigest() const;

 private:
  struct StateDeleter {
    void operator()(XXH3_state_s* state) const;
  };

  std::unique_ptr<XXH3_state_s, StateDeleter> state_;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_HASHER_H_
