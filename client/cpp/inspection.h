// What the compiler says about a module without giving a kernel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::client {

struct ShowOptions {
  // "script", "ir", "lowered", "llvm" or "asm"; or "passes", which compiles and gives no text.
  std::string stage = "script";
  // Empty means all.
  std::string kernel;
  // Stops after the pass with this name. For "script", "ir" and "passes".
  std::string after;
};

// One step of one kernel's compile: a pass, or "llvm".
struct PassReport {
  std::string kernel;
  std::string name;
  double seconds = 0;
  // In its result. LLVM leaves none.
  uint64_t nodes = 0;
  bool changed = false;
};

struct Listing {
  std::string text;
  // The steps that led there.
  std::vector<PassReport> passes;
};

enum class Form : uint8_t { kScript, kProtobuf };

// The first place where two modules are not structurally equal.
struct Difference {
  struct Side {
    std::string text;
    // 0 where the source has no lines.
    int line = 0;
  };

  // From the module down, through the fields of nodes.
  std::string path;
  Side a, b;
};

}  // namespace kiln::client
