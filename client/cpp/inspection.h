// What the compiler says about a module without giving a kernel.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/source.h"
#include "client/cpp/tuning.h"

namespace kiln::client {

struct ShowOptions {
  // "script", "ir", "schedule", "plan", "sharded", "tiles", "lowered", "llvm", "asm", "cuda" or
  // "ptx"; or "passes", which compiles and gives no text.
  std::string stage = "script";
  // One kernel or program. Empty means all.
  std::string entry;
  // Stops after the pass with this name. For "script", "ir" and "passes".
  std::string after;

  // The rest are for "sharded", or for one member's "plan". Empty means the mesh of the program's
  // own annotations.
  std::vector<int64_t> mesh;
  // By the names of parameters. The others lie as suits the function.
  std::map<std::string, std::string> placements;
  std::optional<uint32_t> member;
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

// Where a compile would find one kernel, or why it would not.
struct Explanation {
  // A setting that enters the key: "target", "opt", "check", "fast_math", "tuning" or "toolchain".
  struct Mismatch {
    std::string what;
    std::string requested;
    std::string cached;
  };

  // The cached kernel that is most like it.
  struct Nearest {
    std::string name;
    std::string key;
    // How much of their IR they share, as an estimate. It is 1 only if their code is the same.
    double likeness = 0;
    std::vector<Mismatch> mismatches;
    // The first node that differs: `a` is the source's, and `b` the cached kernel's.
    std::optional<Difference> difference;
  };

  std::string kernel;
  std::string key;
  // "memory", "disk" or "cluster". Empty for a miss.
  std::string origin;
  // Absent for a hit, and if no cached kernel is alike.
  std::optional<Nearest> nearest;
  // Absent unless it has been tuned for the daemon's hardware.
  std::optional<Tuning> tuning;
};

// All that a handle stands for. Compiling `source()` with `options` gives the handle again.
struct Recipe {
  std::string script;
  std::string digest;
  CompileOptions options;
  // The module's protobuf form, only if it has a parameter whose name a script cannot spell.
  std::string protobuf;

  const std::string& source() const { return protobuf.empty() ? script : protobuf; }
};

}  // namespace kiln::client
