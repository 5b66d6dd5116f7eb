// Total and per-connection usage of one limited resource.

#ifndef GEMMD_SERVER_MEMORY_CONNECTION_QUOTA_H_
#define GEMMD_SERVER_MEMORY_CONNECTION_QUOTA_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"

namespace gemmd {

// The unit of fairness: a hash of the peer's address and port.
using ConnectionId = uint64_t;

// Not thread-safe.
class ConnectionQuota {
 public:
  struct Limits {
    int64_t total_limit = 0;
    int64_t per_connection_limit = 0;
  };

  explicit ConnectionQuota(Limits limits) : limits_(limits) {}

  // Returns whether `amount` fits total_limit and the connection's usage is
  // below per_connection_limit. The usage may then exceed per_connection_limit,
  // so that limit does not bound the size of a request.
  bool HasCapacityFor(ConnectionId connection, int64_t amount) const {
    const auto usage = usage_by_connection_.find(connection);
    return amount <= limits_.total_limit - used_ &&
           (usage == usage_by_connection_.end() ||
            usage->second < limits_.per_connection_limit);
  }

  bool TryAdd(ConnectionId connection, int64_t amount) {
    if (!HasCapacityFor(connection, amount)) return false;
    Add(connection, amount);
    return true;
  }

  void Add(ConnectionId connection, int64_t amount) {
    used_ += amount;
    if ((usage_by_connection_[connection] += amount) == 0)
      usage_by_connection_.erase(connection);
  }

  void Remove(ConnectionId connection, int64_t amount) {
    Add(connection, -amount);
  }

  int64_t GetUsage(ConnectionId connection) const {
    const auto usage = usage_by_connection_.find(connection);
    return usage == usage_by_connection_.end() ? 0 : usage->second;
  }

  int64_t used() const { return used_; }
  const Limits& limits() const { return limits_; }

 private:
  Limits limits_;
  int64_t used_ = 0;
  absl::flat_hash_map<ConnectionId, int64_t> usage_by_connection_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_MEMORY_CONNECTION_QUOTA_H_
