// Assertions and wait functions for the end-to-end tests.

#ifndef GEMMD_TESTS_SUPPORT_ASSERTIONS_H_
#define GEMMD_TESTS_SUPPORT_ASSERTIONS_H_

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "common/rpc/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/stub_client.h"

namespace gemmd::e2e {

inline absl::Status ExtractStatus(const absl::Status& status) { return status; }
inline absl::Status ExtractStatus(const v1::StreamReply& reply) {
  return ReadStatus(reply);
}
template <typename Value>
absl::Status ExtractStatus(const absl::StatusOr<Value>& result) {
  return result.status();
}

// Succeeds if the status of `result` has `expected_code` and its message
// contains `expected_substring`.
template <typename Result>
::testing::AssertionResult HasStatus(
    const Result& result, absl::StatusCode expected_code,
    const std::string& expected_substring = "") {
  const absl::Status status = ExtractStatus(result);
  if (status.code() == expected_code &&
      std::string(status.message()).find(expected_substring) !=
          std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << status;
}

template <typename Result>
::testing::AssertionResult IsOk(const Result& result) {
  return HasStatus(result, absl::StatusCode::kOk);
}

inline ::testing::AssertionResult WaitUntilIdle(const Daemon& daemon) {
  if (WaitUntil([&] { return GetNonzeroGauges(daemon).empty(); })) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << GetNonzeroGauges(daemon);
}

inline bool WaitForMetric(const Daemon& daemon, const std::string& metric_name,
                          double min_value, const std::string& label = "") {
  return WaitUntil(
      [&] { return daemon.GetMetric(metric_name, label) >= min_value; });
}

// Calls `function(i)` for each i in [0, thread_count) on a separate thread, and
// joins the threads.
inline void RunInParallel(int thread_count,
                          const std::function<void(int)>& function) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < thread_count; ++i) threads.emplace_back(function, i);
}

}  // namespace gemmd::e2e

#endif  // GEMMD_TESTS_SUPPORT_ASSERTIONS_H_
