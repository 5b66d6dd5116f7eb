// Scatter-gather of many calls over several streams.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_FAN_OUT_H_
#define GEMMD_CLIENT_CPP_INTERNAL_FAN_OUT_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "client/cpp/internal/multiplexed_stream.h"

namespace gemmd::client {

// Calls with indices in [0, count). `write` and `read` run on the streams'
// event loops, so that the copies of different streams overlap. The optional
// `progress` runs on the thread that calls FanOutCalls().
struct IndexedCalls {
  int64_t count = 0;
  std::function<void(int64_t index, v1::wire::StreamCall&, Encoder&)> write;
  std::function<absl::Status(int64_t index, const ReplyView&)> read;
  std::function<void(int64_t completed_count)> progress;
};

// Blocks until every call has completed. The first failure cancels the other
// calls, and is returned once none is in flight. Call i starts on stream i;
// later calls go to whichever stream has a free slot.
absl::Status FanOutCalls(const IndexedCalls& calls, const Streams& streams,
                         const CallContext& call_context);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_FAN_OUT_H_
