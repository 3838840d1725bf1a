#include "client/cli/npy.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"

namespace kiln::client {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

// NumPy's code for a dtype, less the byte order.
std::string TypeCode(DType dtype) {
  const DTypeInfo& info = Info(dtype);
  const bool known_to_numpy = dtype <= DType::kFloat64;
  const char* kinds[] = {"b", "i", "u", "f"};
  return absl::StrCat(known_to_numpy ? kinds[static_cast<int>(info.type_class)] : "V", info.bytes);
}

absl::StatusOr<DType> ParseTypeCode(std::string_view code, std::optional<DType> untyped_as) {
  if (code == "f1") return DType::kFloat8E5M2;  // As ml_dtypes describes it.
  if (untyped_as && TypeCode(*untyped_as) == code) return *untyped_as;
  for (const DTypeInfo& info : kDTypes) {
    if (TypeCode(info.dtype) == code && !code.starts_with('V')) return info.dtype;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unsupported element type '", absl::CHexEscape(code), "'"));
}

// The header is a Python dict literal. Returns what follows the colon after `key`.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

absl::StatusOr<Header> ParseHeader(std::string_view text, std::optional<DType> untyped_as) {
  Header header;
  std::string_view code = ValueOf(text, "descr");
  if (code.starts_with('[')) return absl::InvalidArgumentError("structured arrays are unsupported");
  const std::string_view order = ValueOf(text, "fortran_order");
  std::string_view shape = ValueOf(text, "shape");
  header.fortran_order = order.starts_with("True");
  if (code.size() < 3 || !(header.fortran_order || order.starts_with("False")) ||
      !absl::ConsumePrefix(&shape, "(") || shape.find(')') == std::string_view::npos) {
    return absl::InvalidArgumentError("the header lacks a valid descr, fortran_order or shape");
  }

  code = code.substr(1, code.find(code.front(), 1) - 1);
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  KILN_ASSIGN_OR_RETURN(header.type.dtype, ParseTypeCode(code, untyped_as));

  shape = shape.substr(0, shape.find(')'));
  for (const std::string_view word : absl::StrSplit(shape, ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers with a suffix.
    if (!absl::SimpleAtoi(absl::StripSuffix(word, "L"), &header.type.shape.emplace_back())) {
      return absl::InvalidArgumentError(absl::StrCat("bad shape (", absl::CHexEscape(shape), ")"));
    }
  }
  return header;
}

void CopyFromColumnMajor(std::string_view data, Array& array) {
  const std::vector<int64_t>& shape = array.type.shape;
  const size_t width = Info(array.type.dtype).bytes;
  std::vector<size_t> strides(shape.size(), width);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  std::vector<int64_t> index(shape.size());
  size_t from = 0;
  for (size_t to = 0; to < array.bytes.size(); to += width) {
    std::memcpy(&array.bytes[to], &data[from], width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

absl::StatusOr<Array> ParseNpy(std::string_view file, std::optional<DType> untyped_as) {
  if (!absl::ConsumePrefix(&file, kMagic)) return absl::InvalidArgumentError("not a .npy file");
  absl::Status truncated = absl::InvalidArgumentError("truncated within its header");
  if (file.size() < 2) return truncated;
  const int version = static_cast<unsigned char>(file.front());
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(absl::StrCat("unsupported .npy version ", version));
  }
  file.remove_prefix(2);

  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  if (file.size() < length_bytes) return truncated;
  std::memcpy(&length, file.data(), length_bytes);
  file.remove_prefix(length_bytes);
  if (file.size() < length) return truncated;
  KILN_ASSIGN_OR_RETURN(const Header header, ParseHeader(file.substr(0, length), untyped_as));
  file.remove_prefix(length);

  KILN_ASSIGN_OR_RETURN(const size_t size, header.type.ByteSize());
  if (file.size() < size) {
    return absl::InvalidArgumentError(absl::StrCat("truncated: ", header.type.ToString(), " takes ",
                                                   size, " bytes, but there are ", file.size()));
  }
  Array array{header.type, std::vector<std::byte>(size)};
  if (header.fortran_order) {
    CopyFromColumnMajor(file, array);
  } else {
    std::ranges::copy(std::as_bytes(std::span(file)).first(size), array.bytes.begin());
  }
  if (header.big_endian) {
    const size_t width = Info(array.type.dtype).bytes;
    for (size_t at = 0; at < size; at += width) {
      std::ranges::reverse(std::span(array.bytes).subspan(at, width));
    }
  }
  return array;
}

std::string NpyHeader(const TensorType& type) {
  std::string dict =
      absl::StrCat("{'descr': '<", TypeCode(type.dtype), "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(type.shape, ", "), type.shape.size() == 1 ? ",), }" : "), }");
  const size_t unpadded = kMagic.size() + 4 + dict.size() + 1;
  dict.append(-unpadded % kHeaderAlignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(dict.size() & 0xff),
                                          static_cast<char>(dict.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, dict);
}

}  // namespace kiln::client
