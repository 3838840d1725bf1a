#include "client/cpp/library.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/container/fixed_array.h"
#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/library_abi.h"
#include "base/status_macros.h"
#include "client/cpp/internal/files.h"
#include "client/cpp/internal/names.h"
#include "client/cpp/internal/wire.h"
#include "client/cpp/internal/wire_errors.h"
#include "kiln/v1/library.pb.h"

namespace kiln::client {
namespace {

using library::Tag;
using library::Value;

// Takes over the error.
absl::Status StatusOf(library::Error* error) {
  if (error == nullptr) return absl::OkStatus();
  constexpr v1::ErrorKind kKinds[] = {v1::ERROR_KIND_BAD_ARGUMENT, v1::ERROR_KIND_FAULT,
                                      v1::ERROR_KIND_OUT_OF_MEMORY, v1::ERROR_KIND_LOAD_FAILED};
  absl::Status status = LaunchError(kKinds[static_cast<int>(error->kind)], &error->message[0]);
  std::free(error);
  return status;
}

DLDataType DlpackType(DType dtype) {
  constexpr DLDataTypeCode kByClass[] = {kDLBool, kDLInt, kDLUInt, kDLFloat};
  const DLDataTypeCode code = dtype == DType::kBFloat16     ? kDLBfloat
                              : dtype == DType::kFloat8E4M3 ? kDLFloat8_e4m3fn
                              : dtype == DType::kFloat8E5M2
                                  ? kDLFloat8_e5m2
                                  : kByClass[static_cast<int>(Info(dtype).type_class)];
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * Info(dtype).bytes), 1};
}

Value TensorValue(const DLTensor* tensor, bool writable) {
  if (tensor == nullptr) return {};
  return {.tag = writable ? Tag::kTensor : Tag::kReadOnlyTensor,
          .pointer = const_cast<DLTensor*>(tensor)};
}

absl::Status Validate(const LibraryFunction::Argument& argument) {
  if (const auto* array = std::get_if<ArrayView>(&argument)) return array->Validate();
  const auto* managed = std::get_if<const DLManagedTensorVersioned*>(&argument);
  if (managed == nullptr || *managed == nullptr) return absl::OkStatus();
  // Another major version may lay the rest out differently.
  if ((*managed)->version.major == DLPACK_MAJOR_VERSION) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("it is of DLPack ", (*managed)->version.major,
                                                 ", and Kiln reads ", DLPACK_MAJOR_VERSION));
}

// `view` is where it describes an array.
Value ValueOf(const LibraryFunction::Argument& argument, DLTensor& view) {
  const absl::Overload convert{
      [](const DLTensor* tensor) { return TensorValue(tensor, true); },
      [](const DLManagedTensorVersioned* managed) {
        if (managed == nullptr) return Value();
        return TensorValue(&managed->dl_tensor,
                           (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0);
      },
      [&](const ArrayView& array) {
        const auto& [dtype, shape] = array.type();
        view = {const_cast<std::byte*>(array.bytes().data()), DLDevice{kDLCPU, 0},
                static_cast<int32_t>(shape.size()), DlpackType(dtype),
                const_cast<int64_t*>(shape.data())};
        return TensorValue(&view, array.writable());
      },
      [](int64_t integer) { return Value{.tag = Tag::kInteger, .integer = integer}; },
      [](uint64_t bits) {
        return Value{.tag = Tag::kUnsigned, .integer = static_cast<int64_t>(bits)};
      },
      [](double real) { return Value{.tag = Tag::kReal, .real = real}; }};
  return std::visit(convert, argument);
}

LibraryFunction::Result ResultOf(const Value& value) {
  if (value.tag == Tag::kNewTensor) {
    return DlpackTensor(static_cast<DLManagedTensorVersioned*>(value.pointer));
  }
  if (value.tag == Tag::kBool) return value.integer != 0;
  if (value.tag == Tag::kUnsigned) return static_cast<uint64_t>(value.integer);
  if (value.tag == Tag::kReal) return value.real;
  return value.integer;
}

// The dynamic linker maps segments without a look at the file's size, and crashes in what is
// missing.
bool IsCutShort(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return false;
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& part) {
    return file.read(reinterpret_cast<char*>(&part), sizeof part).good();
  };
  Elf64_Ehdr header = {};
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  Elf64_Phdr segment = {};
  for (int index = 0; index < header.e_phnum && read(segment); ++index) {
    if (segment.p_offset + segment.p_filesz > size) return true;
  }
  return false;
}

}  // namespace

struct LibraryFunction::Code {
  ~Code() {
    if (is_private) kiln_discard();
    dlclose(handle);
  }

  void* const handle;
  bool is_private = false;
#define KILN_FUNCTION(name) \
  decltype(&library::name) name = reinterpret_cast<decltype(&library::name)>(dlsym(handle, #name))
  KILN_FUNCTION(kiln_abi_version);
  KILN_FUNCTION(kiln_contents);
  KILN_FUNCTION(kiln_check);
  KILN_FUNCTION(kiln_call);
  KILN_FUNCTION(kiln_discard);
#undef KILN_FUNCTION
};

absl::StatusOr<std::vector<LibraryFunction::Result>> LibraryFunction::operator()(
    std::span<const Argument> arguments, void* stream) const {
  constexpr size_t kUsual = 16;
  absl::FixedArray<Value, kUsual> values(arguments.size()), returned(results_);
  absl::FixedArray<DLTensor, kUsual> views(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (const absl::Status valid = Validate(arguments[index]); !valid.ok()) {
      return LaunchError(v1::ERROR_KIND_BAD_ARGUMENT,
                         absl::StrCat(name_, ": argument ", index + 1, ": ", valid.message()));
    }
    values[index] = ValueOf(arguments[index], views[index]);
  }
  KILN_RETURN_IF_ERROR(StatusOf(code_->kiln_call(
      index_, values.data(), static_cast<int32_t>(values.size()), returned.data(), stream)));
  std::vector<Result> results;
  for (const Value& value : returned) results.push_back(ResultOf(value));
  return results;
}

absl::StatusOr<Library> Library::Open(const std::string& path, bool is_private) {
  // The dynamic linker would take a path that it has seen for the same library, and would expand
  // a "$" in the file's own name.
  KILN_ASSIGN_OR_RETURN(const TemporaryFolder folder, MakeTemporaryFolder());
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  const std::string link = *folder / "library.so";
  if (!error) std::filesystem::create_symlink(file, link, error);
  if (error) return absl::ErrnoToStatus(error.value(), path);
  if (IsCutShort(file)) {
    return LaunchError(v1::ERROR_KIND_LOAD_FAILED,
                       absl::StrCat("cannot load ", path, ": the file is cut short"));
  }
  void* const handle = dlopen(link.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return LaunchError(v1::ERROR_KIND_LOAD_FAILED,
                       absl::StrCat("cannot load ", path, absl::StripPrefix(dlerror(), link)));
  }
  const auto code = std::make_shared<LibraryFunction::Code>(handle);
  if (code->kiln_abi_version == nullptr) {
    return absl::InvalidArgumentError(path + " is not a library that Kiln has linked");
  }
  if (const int32_t version = code->kiln_abi_version(); version != library::kAbiVersion) {
    return absl::InvalidArgumentError(absl::StrCat(path, " has interface version ", version,
                                                   ", and this Kiln loads ", library::kAbiVersion));
  }
  code->is_private = is_private;
  KILN_RETURN_IF_ERROR(StatusOf(code->kiln_check()));
  int64_t size = 0;
  const char* const bytes = code->kiln_contents(&size);
  v1::LibraryContents contents;
  if (!contents.ParseFromArray(bytes, static_cast<int>(size))) {
    return absl::DataLossError(path + " is damaged");
  }

  Library library;
  library.target_ = contents.target();
  for (int32_t index = 0; const v1::LibraryContents::Function& described : contents.functions()) {
    LibraryFunction function;
    function.code_ = code;
    function.index_ = index++;
    function.results_ = described.result().empty() ? described.results() : 1;
    function.name_ = described.name();
    function.parameters_ = FromWire(described.parameters());
    library.functions_.push_back(std::move(function));
  }
  return library;
}

absl::StatusOr<LibraryFunction> Library::Find(std::string_view name) const {
  const auto found = std::ranges::find(functions_, name, &LibraryFunction::name);
  if (found != functions_.end()) return *found;
  return absl::NotFoundError(
      absl::StrCat("the library has no function '", name, "'; it has ", ListNames(functions_)));
}

}  // namespace kiln::client
