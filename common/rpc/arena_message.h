// A short-lived generated message on an arena with inline storage.

#ifndef GEMMD_COMMON_RPC_ARENA_MESSAGE_H_
#define GEMMD_COMMON_RPC_ARENA_MESSAGE_H_

#include "google/protobuf/arena.h"

namespace gemmd {

// A small message needs no heap allocation, and a large one only a few.
template <typename Message>
class ArenaMessage {
 public:
  ArenaMessage() {}  // Not defaulted, which would let callers zero the block.

  Message& operator*() { return *message_; }
  Message* operator->() { return message_; }

 private:
  alignas(8) char block_[4096];
  google::protobuf::Arena arena_{block_, sizeof(block_)};
#if GOOGLE_PROTOBUF_VERSION < 5026000
  Message* message_ = google::protobuf::Arena::CreateMessage<Message>(&arena_);
#else
  Message* message_ = google::protobuf::Arena::Create<Message>(&arena_);
#endif
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_ARENA_MESSAGE_H_
