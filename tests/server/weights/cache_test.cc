#include "server/weights/cache/weight_cache.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <random>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/formats/tensor_file.h"
#include "common/tensor/options.h"
#include "server/weights/cache/eviction_policy.h"
#include "tests/server/weights/fixture.h"

namespace gemmd {
namespace {

using Code = absl::StatusCode;

TEST(SelectEvictionOffset, MatchesExhaustiveSearch) {
  std::mt19937 random(1);
  const auto draw_integer = [&](int64_t limit) -> int64_t {
    return random() % limit;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<AllocatedRange> ranges;
    int64_t capacity = draw_integer(3);
    for (int64_t count = draw_integer(8); count > 0; --count) {
      ranges.push_back({capacity, 1 + draw_integer(5), 1 + draw_integer(20)});
      capacity += ranges.back().size_bytes + draw_integer(3);
    }
    const int64_t bytes = 1 + draw_integer(++capacity);
    std::vector<int64_t> costs(capacity - bytes + 1);
    for (int64_t candidate = 0; candidate < std::ssize(costs); ++candidate) {
      for (const auto& [offset, size, last_use] : ranges) {
        if (offset < candidate + bytes && candidate < offset + size) {
          costs[candidate] = std::max(costs[candidate], last_use);
        }
      }
    }
    ASSERT_EQ(SelectEvictionOffset(ranges, capacity, bytes),
              std::min_element(costs.begin(), costs.end()) - costs.begin());
  }
}

class CacheTest : public testing::Test {
 protected:
  static constexpr int64_t kUnit = 1024;

  absl::StatusOr<WeightHandle> InsertWeight(const std::string& name,
                                            int unit_count = 1) {
    cache_.SetCurrentVersion(name, "v1");
    return cache_.InsertWeight(
        {name, "v1"}, WeightUse::kB, unit_count * kUnit,
        [](std::byte* destination) { return Operand{destination}; });
  }

  // Looks up each one-letter name in `names`, and returns the resident ones.
  std::string FindResidentNames(const std::string& names) {
    std::string found;
    for (const char name : names) {
      if (cache_.FindWeight({std::string(1, name)}) != nullptr) found += name;
    }
    return found;
  }

  WeightStats GetStats() const {
    WeightStats stats;
    cache_.CollectStats(stats);
    return stats;
  }

  const std::unique_ptr<Backend> backend_ = cpu::OpenBackend(1);
  WeightCache cache_{
      backend_->AllocateMemory(MemorySpace::kDevice, 4 * kUnit).value(),
      4 * kUnit, absl::ZeroDuration()};
};

TEST_F(CacheTest, EvictsLeastRecentlyUsedContiguousRange) {
  for (const char* name : {"a", "b", "c", "d"})
    ASSERT_TRUE(InsertWeight(name).ok());
  EXPECT_EQ(FindResidentNames("acdb"), "acdb");
  ASSERT_TRUE(InsertWeight("e", 2).ok());
  EXPECT_EQ(FindResidentNames("abcde"), "abe");
  EXPECT_EQ(GetStats().eviction_count, 2);
  EXPECT_EQ(GetStats().cache_used_bytes, 4 * kUnit);
}

TEST_F(CacheTest, HandlePreventsReuseOfMemory) {
  auto handle = InsertWeight("a", 2);
  ASSERT_TRUE(InsertWeight("b", 2).ok());
  ASSERT_TRUE(InsertWeight("c", 2).ok());
  EXPECT_EQ(FindResidentNames("abc"), "ac");
  EXPECT_THAT(InsertWeight("d", 4).status(),
              StatusIs(Code::kResourceExhausted, "retry"));
  handle->reset();
  EXPECT_TRUE(InsertWeight("d", 4).ok());
}

TEST_F(CacheTest, ReplacedWeightIsFreedWithLastHandle) {
  auto handle = InsertWeight("a");
  cache_.SetCurrentVersion("a", "v2");
  EXPECT_EQ(FindResidentNames("a"), "");
  EXPECT_EQ(GetStats().cache_used_bytes, kUnit);
  handle->reset();
  EXPECT_EQ(GetStats().cache_used_bytes, 0);
}

TEST_F(WeightsTest, ChunkedLoadMatchesSinglePack) {
  const auto stream = backend_.delegate->CreateStream(0).value();
  const auto loader =
      WeightLoader::Create(backend_, /*staging_bytes=*/4096, on_kernels_)
          .value();
  std::mt19937 random(2);
  for (const Dims& dims : {Dims{5000},
                           {1, 1},
                           {7, 300},
                           {300, 7},
                           {130, 70},
                           {70, 67},
                           {3, 150, 9},
                           {2, 40, 3, 5}}) {
    const TensorSpec spec = {DType::kF16, dims};
    std::string data(GetByteCount(spec), '\0');
    for (char& byte : data) byte = static_cast<char>(random());
    Hasher hasher(spec);
    hasher.Add(data);
    const WeightFile file = {{"w", hasher.GetHexDigest(), spec},
                             temporary_directory_.WriteFile("w", "head" + data),
                             4};
    for (const WeightUse use : {WeightUse::kB, WeightUse::kTransposedB}) {
      SCOPED_TRACE(ToString(spec) +
                   (use == WeightUse::kB ? "" : " transposed"));
      const LoadPlan plan = loader->Plan(file.info, use, 1 << 30).value();
      std::vector<std::byte> actual(plan.bytes);
      const Operand b = loader->Load(file, plan, actual.data()).value();

      const int64_t column_count = dims.back();
      const int64_t row_count = dims.size() == 1 ? 1 : dims[dims.size() - 2];
      const bool is_k_major =
          use == WeightUse::kTransposedB || dims.size() == 1;
      const WeightShape shape = {spec.dtype,
                                 is_k_major ? row_count : column_count,
                                 is_k_major ? column_count : row_count};
      actual.resize(plan.bytes - plan.scratch_bytes);
      std::vector<std::byte> expected(actual.size());
      for (int64_t i = 0; i * row_count * column_count < GetElementCount(dims);
           ++i) {
        const Operand matrix = {
            &data[2 * i * row_count * column_count], column_count,
            is_k_major ? Layout::kKMajor : Layout::kMNMajor};
        ASSERT_TRUE(
            stream->PackWeight(shape, matrix, &expected[2 * i * b.batch_stride])
                .ok());
      }
      EXPECT_TRUE(actual == expected);
    }
  }
  EXPECT_EQ(backend_.allocation_count, 1);
}

TEST_F(WeightsTest, LoadReportsKernelTimes) {
  std::vector<KernelStage> stages;
  on_kernels_ = [&](absl::Span<const KernelTime> kernels) {
    for (const KernelTime& kernel : kernels) stages.push_back(kernel.stage);
  };
  const auto weights = OpenReplica();
  ASSERT_TRUE(PutVector(*weights, "w", "data").ok());
  ASSERT_TRUE(StartFetch(*weights, {"w"}).get().ok());
  EXPECT_THAT(stages, testing::ElementsAre(KernelStage::kPack));
}

TEST_F(WeightsTest, DeviceFailureDuringLoadFailsTheFetch) {
  backend_.before_synchronize = [] { return absl::UnavailableError("ECC"); };
  const auto weights = OpenReplica();
  ASSERT_TRUE(PutVector(*weights, "w", "data").ok());
  EXPECT_EQ(FetchElements(*weights, "w"), "UNAVAILABLE: ECC");
}

TEST_F(WeightsTest, ReadErrorDuringLoadIsNotCorruption) {
  const std::string path = temporary_directory_.GetPath("model.safetensors");
  ASSERT_TRUE(SaveTensor(path, "w", {MakeVectorSpec("data"), "data"}).ok());
  options_.load = {path};
  const auto weights = OpenReplica();
  std::filesystem::remove(path);
  std::filesystem::create_directory(path);  // pread() fails with EISDIR.
  EXPECT_THAT(StartFetch(*weights, {"w"}).get().status(),
              StatusIs(Code::kUnavailable, "cannot read"));
  EXPECT_EQ(weights->stats().corrupt_count, 0);
}

TEST_F(WeightsTest, RejectsLoadWhoseKExceedsLimit) {
  const auto loader = WeightLoader::Create(backend_, 4096, on_kernels_).value();
  const WeightInfo table = {"table", "", {DType::kI8, {kMaxK + 1, 64}}};
  EXPECT_TRUE(loader->Plan(table, WeightUse::kTransposedB, INT64_MAX).ok());
  EXPECT_THAT(loader->Plan(table, WeightUse::kB, INT64_MAX).status(),
              StatusIs(Code::kInvalidArgument, "trans_b"));
}

// Only one large weight fits. The second's load waits for the first's memory,
// and the load of the first's bias is queued behind it.
TEST_F(WeightsTest, ConcurrentMultiWeightFetchesDoNotDeadlock) {
  options_.cache_bytes = 8192;
  const auto weights = OpenReplica();
  const std::string names[] = {"a", "b", "c", "d", "e", "f"};
  for (const std::string& name : names) {
    ASSERT_TRUE(PutVector(*weights, name, std::string(5000, name[0])).ok());
    ASSERT_TRUE(PutVector(*weights, name + ".bias", name).ok());
  }
  std::promise<std::string> results[std::size(names)];
  for (size_t i = 0; i < std::size(names); ++i) {
    weights->FetchWeights(
        {{names[i], "", WeightUse::kEpilogueOperand},
         {names[i] + ".bias", "", WeightUse::kEpilogueOperand}},
        [&result = results[i]](auto found) {
          result.set_value(found.ok() ? ReadElements(found->at(0)) +
                                            ReadElements(found->at(1))
                                      : found.status().ToString());
        });
  }
  for (size_t i = 0; i < std::size(names); ++i) {
    EXPECT_EQ(results[i].get_future().get(), std::string(5001, names[i][0]));
  }
}

TEST_F(WeightsTest, SlowLoadIsSharedAndBlocksNoOtherWeight) {
  absl::Notification stalled;
  absl::Notification resume;
  backend_.before_synchronize = [&] {
    if (stalled.HasBeenNotified()) return absl::OkStatus();
    stalled.Notify();
    resume.WaitForNotification();
    return absl::OkStatus();
  };
  const auto weights = OpenReplica();
  ASSERT_TRUE(PutVector(*weights, "slow", "slow data").ok());
  ASSERT_TRUE(PutVector(*weights, "fast", "fast data").ok());
  std::vector<std::future<absl::StatusOr<WeightHandle>>> fetches(20);
  for (auto& call : fetches) {
    call = StartFetch(*weights, {"slow", "", WeightUse::kEpilogueOperand});
  }
  stalled.WaitForNotification();

  EXPECT_EQ(FetchElements(*weights, "fast"), "fast data");
  EXPECT_NE(weights->FindWeight({"fast", "", WeightUse::kEpilogueOperand}),
            nullptr);
  EXPECT_EQ(weights->FindWeight({"slow", "", WeightUse::kEpilogueOperand}),
            nullptr);
  resume.Notify();
  for (auto& call : fetches)
    EXPECT_EQ(ReadElements(call.get().value()), "slow data");
  EXPECT_EQ(weights->stats().load_count, 2);
}

TEST_F(WeightsTest, PutRejectsWeightLargerThanCache) {
  const auto weights = OpenReplica();
  EXPECT_TRUE(weights->BeginPut("w", {DType::kF32, {512, 512}}).ok());
  EXPECT_THAT(weights->BeginPut("w", {DType::kF32, {513, 512}}).status(),
              StatusIs(Code::kInvalidArgument, "--weight-cache-bytes"));
  EXPECT_THAT(weights->BeginPut("w", {DType::kF32, {}}).status(),
              StatusIs(Code::kInvalidArgument, "a vector, a matrix"));
}

TEST_F(WeightsTest, HandleIsConsistentUnderReplacementAndEviction) {
  constexpr int kNameCount = 6;
  constexpr int kBytes = 1000;
  options_.cache_bytes = 3 * 1024;
  const auto weights = OpenReplica();
  const auto put = [&](int i) {
    ASSERT_TRUE(PutVector(*weights, std::to_string(i % kNameCount),
                          std::string(kBytes + i % 7, static_cast<char>(i)))
                    .ok());
  };
  for (int i = 0; i < kNameCount; ++i) put(i);
  std::atomic<bool> done = false;
  const auto fetch_until_done = [&](int seed) {
    std::mt19937 random(seed);
    for (int call_count = 0; call_count < 50 || !done; ++call_count) {
      const std::string name = std::to_string(random() % kNameCount);
      const WeightQuery query = {name, "", WeightUse::kEpilogueOperand};
      WeightHandle handle = weights->FindWeight(query);
      if (handle == nullptr) handle = StartFetch(*weights, query).get().value();
      Hasher hasher(handle->info.spec);
      hasher.Add(ReadElements(handle));
      ASSERT_EQ(hasher.GetHexDigest(), handle->info.version);
    }
  };
  std::vector<std::thread> callers(4);
  for (int i = 0; i < 4; ++i) callers[i] = std::thread(fetch_until_done, i);
  for (int i = kNameCount; i < 60; ++i) {
    put(i);
    EXPECT_EQ(FetchElements(*weights, std::to_string(i % kNameCount))[0], i);
  }
  done = true;
  for (std::thread& caller : callers) caller.join();
  EXPECT_GT(weights->stats().eviction_count, 0);
}

}  // namespace
}  // namespace gemmd
