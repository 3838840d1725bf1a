#include "core/runtime/symbols.h"

#include <dlfcn.h>

#include "core/ir/operators.h"

namespace kiln {

std::vector<std::pair<std::string, void*>> KernelImports() {
  // LLVM may call these for a run of stores.
  std::vector<std::string> names = {"memcpy", "memmove", "memset"};
  for (const OperatorInfo& info : Operators()) {
    if (info.libm.empty()) continue;
    names.emplace_back(info.libm);
    names.push_back(std::string(info.libm) + "f");
  }
  std::vector<std::pair<std::string, void*>> imports;
  imports.reserve(names.size());
  for (const std::string& name : names) {
    imports.emplace_back(name, dlsym(RTLD_DEFAULT, name.c_str()));
  }
  return imports;
}

}  // namespace kiln
