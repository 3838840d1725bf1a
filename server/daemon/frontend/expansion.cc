#include "server/daemon/frontend/expansion.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace kiln::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

// A few hundred megabytes of messages.
constexpr int64_t kMostFields = 4'000'000;

// False if the bytes are malformed or `room` runs out. No request's type holds itself, so the
// schema bounds the recursion.
bool CountFields(CodedInputStream& input, const Descriptor& type, int64_t& room) {
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    if (--room < 0 || Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr || Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&input, tag)) return false;
    } else if (field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
      if (!CountFields(input, *field->message_type(), room)) return false;
      input.PopLimit(outer);
    } else {
      int bytes = 0;
      if (!input.ReadVarintSizeAsInt(&bytes) || !input.Skip(bytes)) return false;
      // Strings and floats stay their size. Each byte of packed integers may be one of them.
      if (field->is_packable() && field->cpp_type() != FieldDescriptor::CPPTYPE_DOUBLE) {
        room -= bytes;
      }
    }
  }
  return room >= 0;
}

}  // namespace

absl::Status CheckExpansion(google::protobuf::io::ZeroCopyInputStream& bytes,
                            const Descriptor& type) {
  CodedInputStream input(&bytes);
  int64_t room = kMostFields;
  if (CountFields(input, type, room)) return absl::OkStatus();
  if (room >= 0) return absl::InvalidArgumentError(absl::StrCat("a malformed ", type.name()));
  return absl::ResourceExhaustedError(
      absl::StrCat("a ", type.name(), " may hold ", kMostFields, " fields; send it in parts"));
}

}  // namespace kiln::server
