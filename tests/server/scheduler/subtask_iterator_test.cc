#include "server/scheduler/subtask_iterator.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "server/scheduler/job_descriptor.h"

namespace gemmd {
namespace {

struct RunResult {
  std::vector<std::byte> bytes;
  int subtask_count = 0;
};

// Runs the job with A, B, C, D and the indices in separate host and device
// buffers.
RunResult RunSubtasks(const InputSpecs& specs, const MatmulOptions& options,
                      const BatchLimits& limits) {
  const Operation op = *ValidateOperation(specs, options);
  const int64_t b_offset = GetByteCount(*specs[OperandId::kA]);
  const int64_t c_offset = b_offset + GetByteCount(*specs[OperandId::kB]);
  const int64_t d_offset = c_offset + GetByteCount(*specs[OperandId::kC]);
  const int64_t d_bytes = GetByteCount(op.result);
  std::vector<std::byte> host(d_offset + 2 * d_bytes);
  std::vector<std::byte> device(host.size(), std::byte{0xff});
  std::mt19937 random(3);
  for (int64_t offset = 0; offset < d_offset; offset += sizeof(float)) {
    const float value = std::normal_distribution<float>()(random);
    std::memcpy(&host[offset], &value, sizeof(value));
  }
  const auto make_range = [&](int64_t offset, int64_t bytes) {
    return HostDeviceRange{&host[offset], &device[offset], bytes};
  };
  JobDescriptor descriptor = MakeJobDescriptor(
      op, {.inputs = {TensorBinding{specs[OperandId::kA], &device[0]},
                      {specs[OperandId::kB], &device[b_offset]},
                      {specs[OperandId::kC], &device[c_offset]}},
           .d = &device[d_offset],
           .indices = &device[d_offset + d_bytes]});
  descriptor.inputs = make_range(0, d_offset);
  descriptor.d = make_range(d_offset, d_bytes);
  if (options.top_k)
    descriptor.indices = make_range(d_offset + d_bytes, d_bytes);

  const auto backend = cpu::OpenBackend(1);
  StreamContext stream(*backend->CreateStream(kDefaultWorkspaceBytes),
                       StreamPriority::kNormal);
  SubtaskIterator subtasks(descriptor, limits);
  int count = 0;
  do {
    DeviceBatch batch;
    subtasks.AppendTo(batch);
    EXPECT_TRUE(stream.RunBatch(batch).ok());
    ++count;
  } while (subtasks.Advance());
  return {host, count};
}

TEST(SubtaskIterator, ResultIsBitwiseIdenticalForEverySplit) {
  const struct {
    Dims a, b, d_dims;
    MatmulOptions options;
  } kCases[] = {
      {{700, 40}, {40, 9}, {700, 9}, {}},
      {{40, 513}, {9, 40}, {513, 9}, {.trans_a = true, .trans_b = true}},
      {{700, 40}, {40, 9}, {700, 9}, {.top_k = 3}},
      {{3, 257, 8}, {3, 8, 5}, {3, 257, 5}, {}},
      {{300, 8}, {2, 8, 5}, {2, 300, 5}, {.top_k = 2}},
      {{50, 8, 3}, {8, 5}, {50, 3, 5}, {.trans_a = true}},
      {{1100, 1, 2, 8}, {3, 8, 5}, {1100, 3, 2, 5}, {}},
  };
  for (auto [a, b, d_dims, options] : kCases) {
    SCOPED_TRACE(ToString(a) + " * " + ToString(b));
    const TensorSpec specs[] = {
        {DType::kF32, a}, {DType::kF32, b}, {DType::kF32, d_dims}};
    const InputSpecs inputs = {&specs[0], &specs[1], &specs[2]};
    options.beta = 0.5;

    const RunResult whole =
        RunSubtasks(inputs, options, {1e15, int64_t{1} << 40});
    const RunResult split = RunSubtasks(inputs, options, {1e5, 1000});

    EXPECT_LE(whole.subtask_count, 2);
    EXPECT_GT(split.subtask_count, 10);
    EXPECT_TRUE(split.bytes == whole.bytes);
  }
}

TEST(SubtaskIterator, SplitsTopKWithSmallKByScoreCount) {
  for (const int64_t k : {0, 1}) {
    const SubtaskIterator subtasks(
        {.batch_key = {SelectAccumulationOrder({.n = 1 << 28, .k = k}), 1 << 28,
                       true},
         .row_count = 1000,
         .first_problem = {.m = 1000, .top_k = {.count = 1}}},
        {.flops = 0x1p35, .bytes = 1 << 20});
    DeviceBatch batch;

    subtasks.AppendTo(batch);

    EXPECT_EQ(batch.problems.at(0).m, 1) << "k = " << k;
  }
}

}  // namespace
}  // namespace gemmd
