#include "server/memory/admission_controller.h"

#include <algorithm>
#include <random>
#include <vector>

#include "common/base/retry_delay.h"
#include "gtest/gtest.h"

namespace gemmd {
namespace {

constexpr int64_t kUnit = 1024;  // The budget is 64 units.

class AdmissionControllerTest : public ::testing::Test {
 protected:
  // Returns null on a rejection, which must carry a retry delay.
  ReservationPtr TryReserve(MemoryClass memory_class, int64_t units,
                            ConnectionId connection = 1) {
    absl::StatusOr<ReservationPtr> reservation =
        controller_.TryReserve({memory_class, connection, units * kUnit});
    if (reservation.ok()) return *reservation;
    EXPECT_TRUE(absl::IsResourceExhausted(reservation.status()));
    EXPECT_TRUE(GetRetryDelay(reservation.status()).has_value());
    return nullptr;
  }

  AdmissionController::WaiterId EnqueueWaiter(int64_t units) {
    return controller_.Reserve(
        {MemoryClass::kStreamCall, 9, units * kUnit},
        [this](absl::StatusOr<ReservationPtr> reservation) {
          results_.push_back(std::move(reservation));
        });
  }

  std::vector<std::byte> memory_ = std::vector<std::byte>(64 * kUnit);
  AdmissionController controller_{{memory_.data(), memory_.data(), 64 * kUnit}};
  std::vector<absl::StatusOr<ReservationPtr>> results_;
};

TEST_F(AdmissionControllerTest, RejectsOverBudgetUntilMemoryIsReleased) {
  ReservationPtr allocation = TryReserve(MemoryClass::kUnaryCall, 60);
  ASSERT_TRUE(allocation);
  EXPECT_FALSE(TryReserve(MemoryClass::kUnaryCall, 5, 2));
  EXPECT_TRUE(TryReserve(MemoryClass::kUnaryCall, 4, 2));
  allocation.reset();
  EXPECT_TRUE(TryReserve(MemoryClass::kUnaryCall, 64, 2));
}

TEST_F(AdmissionControllerTest, RejectsOnlyConnectionThatReachedItsLimit) {
  const ReservationPtr pinned = TryReserve(MemoryClass::kUnaryCall, 8);
  const ReservationPtr copied_out = TryReserve(MemoryClass::kPageable, 8);
  EXPECT_FALSE(TryReserve(MemoryClass::kUnaryCall, 1));
  EXPECT_TRUE(TryReserve(MemoryClass::kUnaryCall, 40, 2));
}

TEST_F(AdmissionControllerTest,
       GrantsWaitersInOrderSoThatLargeOnesDoNotStarve) {
  ReservationPtr allocation = TryReserve(MemoryClass::kStreamCall, 40);
  EnqueueWaiter(32);
  EXPECT_FALSE(TryReserve(MemoryClass::kStreamCall, 1));
  EnqueueWaiter(1);
  EXPECT_TRUE(results_.empty());

  allocation.reset();

  ASSERT_EQ(results_.size(), 2);
  EXPECT_TRUE(results_[0].ok() && results_[1].ok());
  EXPECT_EQ(controller_.stats().pinned_bytes, 33 * kUnit);
}

TEST_F(AdmissionControllerTest, CancellingQueuedReservationGrantsNextWaiter) {
  const ReservationPtr allocation = TryReserve(MemoryClass::kStreamCall, 40);
  const AdmissionController::WaiterId large = EnqueueWaiter(32);
  const AdmissionController::WaiterId small = EnqueueWaiter(1);

  EXPECT_TRUE(controller_.CancelReservation(large));

  EXPECT_EQ(results_.size(), 1);
  EXPECT_EQ(controller_.stats().pinned_bytes, 41 * kUnit);
  EXPECT_FALSE(controller_.CancelReservation(small));
}

TEST_F(AdmissionControllerTest, UploadLimitKeepsCapacityForCalls) {
  const ReservationPtr upload = TryReserve(MemoryClass::kUpload, 48);
  ASSERT_TRUE(upload);
  EXPECT_FALSE(TryReserve(MemoryClass::kUpload, 1, 2));
  EXPECT_TRUE(TryReserve(MemoryClass::kUnaryCall, 16));
}

TEST_F(AdmissionControllerTest, RejectsWaiterThatOnlyUploadsBlock) {
  const ReservationPtr upload = TryReserve(MemoryClass::kUpload, 48);
  ReservationPtr call = TryReserve(MemoryClass::kStreamCall, 1);
  EnqueueWaiter(20);
  EXPECT_TRUE(results_.empty());

  call.reset();

  ASSERT_EQ(results_.size(), 1);
  EXPECT_TRUE(GetRetryDelay(results_[0].status()).has_value());
}

TEST_F(AdmissionControllerTest, LimitsUnreadResponsesPerConnectionAndInTotal) {
  const ReservationPtr first = TryReserve(MemoryClass::kStreamCall, 4);
  EXPECT_TRUE(controller_.TryChargeToResponseQuota(*first));
  EXPECT_TRUE(controller_.TryChargeToResponseQuota(
      *first));  // For a second request that shares it.
  EXPECT_FALSE(controller_.TryChargeToResponseQuota(
      *TryReserve(MemoryClass::kStreamCall, 1)));
  EXPECT_TRUE(controller_.TryChargeToResponseQuota(
      *TryReserve(MemoryClass::kStreamCall, 28, 2)));
  EXPECT_FALSE(controller_.TryChargeToResponseQuota(
      *TryReserve(MemoryClass::kStreamCall, 29, 2)));
  EXPECT_EQ(controller_.stats().response_bytes, 4 * kUnit);
}

TEST_F(AdmissionControllerTest, PageableMemoryHasSeparateBudget) {
  const ReservationPtr copies = TryReserve(MemoryClass::kPageable, 32);
  EXPECT_FALSE(TryReserve(MemoryClass::kPageable, 1, 2));
  EXPECT_TRUE(TryReserve(MemoryClass::kUnaryCall, 64, 2));
}

TEST_F(AdmissionControllerTest, ReservationsNeverOverlapAndAreAllReleased) {
  struct Allocation {
    ReservationPtr reservation;
    int64_t bytes;
    std::byte fill_byte;
  };
  std::mt19937 random(2);
  std::vector<Allocation> all(40);
  for (int iteration = 0; iteration < 5000; ++iteration) {
    Allocation& allocation = all[random() % all.size()];
    if (allocation.reservation) {
      ASSERT_EQ(
          std::count(allocation.reservation->range().host,
                     allocation.reservation->range().host + allocation.bytes,
                     allocation.fill_byte),
          allocation.bytes);
    }
    const auto bytes = static_cast<int64_t>(random() % (4 * kUnit));
    allocation = {controller_.TryReserve({MemoryClass::kStreamCall, 1, bytes})
                      .value_or(nullptr),
                  bytes, static_cast<std::byte>(iteration)};
    if (allocation.reservation)
      std::fill_n(allocation.reservation->range().host, bytes,
                  allocation.fill_byte);
  }
  all.clear();
  EXPECT_EQ(controller_.stats().pinned_bytes, 0);
  EXPECT_TRUE(TryReserve(MemoryClass::kUnaryCall, 64));
}

}  // namespace
}  // namespace gemmd
