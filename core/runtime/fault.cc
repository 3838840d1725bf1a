#include "core/runtime/fault.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "core/runtime/signature.h"

namespace kiln::runtime {
namespace {

std::string Place(const Fault& fault, const v1::NameTable& names) {
  const uint32_t line = LineOf(names, fault.statement);
  return line == 0 ? names.function() : absl::StrCat(names.function(), ", line ", line);
}

}  // namespace

std::string DescribeFault(const Fault& fault, const v1::NameTable& names) {
  switch (static_cast<FaultKind>(fault.kind)) {
    case FaultKind::kOutOfBounds:
      if (fault.dimension == kWholeStorage) {
        return absl::StrCat(Place(fault, names), ": index ", fault.index,
                            " is out of bounds for the storage of '", NodeName(names, fault.buffer),
                            "', which holds ", fault.extent, " such elements");
      }
      return absl::StrCat(Place(fault, names), ": index ", fault.index,
                          " is out of bounds for dimension ", fault.dimension, " of '",
                          NodeName(names, fault.buffer), "', whose extent is ", fault.extent);
    case FaultKind::kAssertion: {
      const absl::string_view message = absl::NullSafeStringView(fault.message);
      return absl::StrCat(Place(fault, names), ": assertion failed", message.empty() ? "" : ": ",
                          message);
    }
    case FaultKind::kOutOfMemory:
      return absl::StrCat(names.function(), ": out of memory for a temporary of ", fault.extent,
                          " bytes");
  }
  return absl::StrCat(names.function(), ": fault of unknown kind ", fault.kind);
}

}  // namespace kiln::runtime
