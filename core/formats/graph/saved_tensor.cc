#include "core/formats/graph/saved_tensor.h"

#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/formats/graph/weights.h"
#include "core/ir/builder.h"
#include "core/ir/verify_node.h"

namespace kiln {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMagic = 0xDD5E40F096B4A13F;

// The extents and the number of bytes follow, each as an int64.
struct Header {
  uint64_t magic = kMagic, reserved = 0;
  // DLPack's CPU.
  int32_t device_type = 1, device_id = 0;
  uint32_t rank = 0;
  uint8_t code = 0, bits = 0;
  uint16_t lanes = 1;
};

// DLPack's DLDataTypeCode.
uint8_t CodeOf(Type type) {
  if (type == Type::kBFloat16) return 4;
  if (type == Type::kBool) return 6;
  if (type == Type::kFloat8E4M3) return 10;
  if (type == Type::kFloat8E5M2) return 12;
  return IsSigned(type) ? 0 : IsUnsigned(type) ? 1 : 2;
}

Type TypeOf(const Header& header) {
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    if (header.code == CodeOf(info.type) && header.bits == 8 * Bytes(info.type)) return info.type;
  }
  return Type::kVoid;
}

template <typename T>
bool Take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof(T)) return false;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof(T)));
  return true;
}

template <typename T>
void Put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace

absl::StatusOr<Weight> LoadTensor(Store& store, std::string_view bytes) {
  Header header;
  if (!Take(bytes, header) || header.magic != kMagic || header.rank > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("this is not a saved tensor of at most ", kMaxRank, " dimensions"));
  }
  const Type dtype = TypeOf(header);
  if (dtype == Type::kVoid || header.lanes != 1) {
    return absl::UnimplementedError(
        absl::StrCat("Kiln has no dtype for this tensor: DLPack's code ", header.code, ", of ",
                     header.bits, " bits and ", header.lanes, " lanes"));
  }
  Nodes shape;
  int64_t size = 0;
  while (shape.size() < header.rank && Take(bytes, size) && size >= 0) {
    shape.push_back(MakeInt(store, size));
  }
  if (shape.size() < header.rank || !Take(bytes, size) || std::cmp_not_equal(size, bytes.size()) ||
      ConstantProduct(shape, Bytes(dtype)) != size) {
    return absl::InvalidArgumentError("the tensor's bytes are more or fewer than its shape needs");
  }
  return HoldWeight(store, dtype, std::move(shape), bytes);
}

std::string SaveTensor(Weight weight) {
  const Buffer buffer = weight.buffer();
  std::string bytes;
  Put(bytes, Header{.rank = static_cast<uint32_t>(buffer.shape().size()),
                    .code = CodeOf(buffer.type()),
                    .bits = static_cast<uint8_t>(8 * Bytes(buffer.type()))});
  for (const Expr extent : buffer.shape()) Put(bytes, *ConstantInt(extent));
  Put(bytes, std::ssize(weight.data()));
  return bytes.append(weight.data());
}

}  // namespace kiln
