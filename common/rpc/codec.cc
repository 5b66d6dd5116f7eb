#include "common/rpc/codec.h"

#include <climits>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "common/base/status_macros.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace gemmd {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// The low three bits of a field's tag.
enum class WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kLengthDelimited = 2,
  kStartGroup = 3,
  kEndGroup = 4,
  kFixed32 = 5,
};

constexpr uint8_t MakeFixed32Tag(int field_number) {
  return field_number << 3 | std::to_underlying(WireType::kFixed32);
}

// The encoding of a Payload with both fields set, on a little-endian host.
struct [[gnu::packed]] EncodedPayload {
  uint8_t position_tag = MakeFixed32Tag(Payload::kPositionFieldNumber);
  uint32_t position = 0;
  uint8_t size_tag = MakeFixed32Tag(Payload::kSizeFieldNumber);
  uint32_t size = 0;
};

// A smaller payload is cheaper to copy than to send as a separate slice.
constexpr size_t kMinSliceBytes = 1024;

// A field whose length differs between the two encodings.
struct Edit {
  int length_offset;
  int content_offset;
  int old_size;
  int64_t new_size;
  bool is_payload;  // Otherwise a message that may contain a payload.
};

// The edits of one request need no allocation.
using Edits = absl::InlinedVector<Edit, 16>;

// Scans an encoded message and lists its edits in order. It checks only the
// framing, and leaves the remaining validation to protobuf's parser.
// `GetNewSize` maps a payload's offset and size to its size after the edit.
template <typename GetNewSize>
struct EditScanner {
  // Returns false if the fields up to `end_offset` are malformed or too long.
  bool ScanMessage(const Descriptor& type, int end_offset) {
    int group_depth = 0;  // Fields inside a group are unknown fields.
    while (input.CurrentPosition() < end_offset) {
      const uint32_t tag = input.ReadTag();
      const auto wire_type = static_cast<WireType>(tag & 7);
      const FieldDescriptor* field =
          wire_type == WireType::kLengthDelimited && group_depth == 0
              ? type.FindFieldByNumber(static_cast<int>(tag >> 3))
              : nullptr;
      const bool is_valid = field != nullptr && field->message_type() != nullptr
                                ? ScanField(*field->message_type(), end_offset)
                                : tag != 0 && SkipValue(wire_type, group_depth);
      if (!is_valid || IsTooLong()) return false;
    }
    return input.CurrentPosition() == end_offset;
  }

  bool SkipValue(WireType wire_type, int& group_depth) {
    uint64_t varint = 0;
    int size = 0;
    switch (wire_type) {
      case WireType::kVarint:
        return input.ReadVarint64(&varint);
      case WireType::kFixed64:
        return input.Skip(8);
      case WireType::kLengthDelimited:
        return input.ReadVarintSizeAsInt(&size) && input.Skip(size);
      case WireType::kStartGroup:
        return ++group_depth > 0;
      case WireType::kEndGroup:
        return --group_depth >= 0;
      case WireType::kFixed32:
        return input.Skip(4);
    }
    return false;
  }

  bool ScanField(const Descriptor& type, int end_offset) {
    const int length_offset = input.CurrentPosition();
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return false;
    const int content_offset = input.CurrentPosition();
    const int length_bytes = content_offset - length_offset;
    // Protobuf rejects a length of over 5 bytes, but sees only the edited one.
    if (length_bytes > 5 || size > end_offset - content_offset) return false;

    const bool is_payload = &type == payload_type;
    const size_t index = edits.size();
    edits.push_back({length_offset, content_offset, size, 0, is_payload});
    const int64_t previous_size_delta = size_delta;
    if (is_payload) {
      size_delta += get_new_size(content_offset, size) - size;
      if (!input.Skip(size)) return false;
    } else if (size > 0) {
      if (!input.IncrementRecursionDepth() ||
          !ScanMessage(type, content_offset + size)) {
        return false;
      }
      input.DecrementRecursionDepth();
    }
    edits[index].new_size = size + size_delta - previous_size_delta;
    size_delta += static_cast<int64_t>(
                      CodedOutputStream::VarintSize64(edits[index].new_size)) -
                  length_bytes;
    return true;
  }

  bool IsTooLong() const {
    return input.CurrentPosition() + size_delta > max_edited_bytes;
  }

  CodedInputStream& input;
  GetNewSize get_new_size;
  int64_t max_edited_bytes;
  const Descriptor* payload_type = Payload::descriptor();
  Edits edits = {};
  int64_t size_delta = 0;  // Of the edits so far.
};

// Builds the edited message in `output`. `copy_range(offset, size)` appends a
// range of the original, and `replace_payload(edit)` a payload's new content.
void ApplyEdits(const Edits& edits, int64_t old_size, std::string& output,
                auto copy_range, auto replace_payload) {
  int64_t offset = 0;
  for (const Edit& edit : edits) {
    copy_range(offset, edit.length_offset - offset);
    uint8_t length[10];
    output.append(
        length, CodedOutputStream::WriteVarint64ToArray(edit.new_size, length));
    offset = edit.content_offset;
    if (edit.is_payload) {
      replace_payload(edit);
      offset += edit.old_size;
    }
  }
  copy_range(offset, old_size - offset);
}

absl::Status MakeParseError(const google::protobuf::Message& message) {
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ",
                   std::string(message.GetDescriptor()->name())));
}

}  // namespace

absl::StatusOr<SliceBuffer> DecodeMessage(const grpc::ByteBuffer& buffer,
                                          google::protobuf::Message& message,
                                          int64_t max_field_bytes) {
  GEMMD_ASSIGN_OR_RETURN(SliceBuffer slice_buffer, SliceBuffer::Create(buffer));
  if (slice_buffer.size() > INT_MAX) return MakeParseError(message);
  // The reader does not modify the buffer.
  grpc::ProtoBufferReader reader(const_cast<grpc::ByteBuffer*>(&buffer));
  CodedInputStream input(&reader);
  EditScanner scanner{input,
                      [](int, int) { return int64_t{sizeof(EncodedPayload)}; },
                      max_field_bytes};
  if (!scanner.ScanMessage(*message.GetDescriptor(),
                           static_cast<int>(slice_buffer.size()))) {
    if (!scanner.IsTooLong()) return MakeParseError(message);
    return absl::InvalidArgumentError(absl::StrCat(
        "the message has more than ", max_field_bytes,
        " bytes apart from its tensor data; send smaller messages"));
  }

  std::string fields;
  fields.reserve(slice_buffer.size() + scanner.size_delta);
  const auto copy_range = [&](int64_t offset, int64_t size) {
    fields.resize(fields.size() + size);
    slice_buffer.Copy({offset, size}, fields.data() + fields.size() - size);
  };
  const auto replace_payload = [&](const Edit& edit) {
    const EncodedPayload payload = {
        .position = static_cast<uint32_t>(edit.content_offset),
        .size = static_cast<uint32_t>(edit.old_size)};
    fields.append(reinterpret_cast<const char*>(&payload), sizeof(payload));
  };
  ApplyEdits(scanner.edits, slice_buffer.size(), fields, copy_range,
             replace_payload);
  if (!message.ParseFromString(fields)) return MakeParseError(message);
  return slice_buffer;
}

grpc::Slice MakeSharedSlice(const void* data, int64_t size,
                            std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  return {const_cast<void*>(data), static_cast<size_t>(size),
          [](void* user_data) { delete static_cast<Owner*>(user_data); },
          new Owner(std::move(owner))};
}

void Encoder::AttachPayload(grpc::Slice contents, Payload& field) {
  field.set_position(static_cast<uint32_t>(payloads_.size()));
  field.set_size(static_cast<uint32_t>(contents.size()));
  attached_bytes_ += static_cast<int64_t>(contents.size());
  payloads_.push_back(std::move(contents));
}

grpc::ByteBuffer Encoder::Encode(const google::protobuf::Message& message) {
  const std::vector<grpc::Slice> slices = EncodeToSlices(message);
  return {slices.data(), slices.size()};
}

std::vector<grpc::Slice> Encoder::EncodeToSlices(
    const google::protobuf::Message& message) {
  const std::string fields = message.SerializeAsString();
  const auto size = static_cast<int>(fields.size());
  const auto read_payload = [&](int offset, int encoded_size) {
    EncodedPayload payload;
    fields.copy(reinterpret_cast<char*>(&payload),
                std::min<size_t>(encoded_size, sizeof(payload)), offset);
    return payload;
  };
  CodedInputStream input(reinterpret_cast<const uint8_t*>(fields.data()), size);
  EditScanner scanner{input,
                      [&](int offset, int encoded_size) {
                        return int64_t{read_payload(offset, encoded_size).size};
                      },
                      INT64_MAX};
  scanner.ScanMessage(*message.GetDescriptor(), size);

  std::vector<grpc::Slice> slices;
  slices.reserve(2 * payloads_.size() + 1);
  std::string pending;  // The bytes after the last slice.
  pending.reserve(fields.size());
  const auto copy_range = [&](int64_t offset, int64_t count) {
    pending.append(fields, offset, count);
  };
  ApplyEdits(scanner.edits, size, pending, copy_range, [&](const Edit& edit) {
    if (edit.new_size == 0) return;
    grpc::Slice& payload =
        payloads_[read_payload(edit.content_offset, edit.old_size).position];
    if (payload.size() < kMinSliceBytes) {
      pending.append(reinterpret_cast<const char*>(payload.begin()),
                     payload.size());
      return;
    }
    slices.emplace_back(pending);
    slices.push_back(std::move(payload));
    pending.clear();
  });
  slices.emplace_back(pending);
  payloads_.clear();
  attached_bytes_ = 0;
  return slices;
}

}  // namespace gemmd
