// Prints the statements of a program as Relax.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/formats/print/meshes.h"
#include "core/formats/print/names.h"
#include "core/formats/print/weights.h"
#include "core/ir/nodes.h"

namespace kiln {

// The names that these lines use, beside those that a kernel's do.
inline constexpr std::string_view kProgramWords[] = {"R", "metadata", "tvm", "float", "_"};

// What a file declares for its programs to cite.
struct Declarations {
  Metadata metadata;
  GlobalInfos global_infos;
};

// Gives lines with no indentation. Without `declarations`, each weight is cited by its hash, and
// each mesh is spelt out.
std::vector<std::string> PrintProgramStatements(std::span<const Node> statements, Naming& names,
                                                Declarations* declarations);

}  // namespace kiln
