// What happens to a program (core/ir/program.h) before it is planned. Each rewrite gives an
// equivalent program; rewrites.cc lists them in order, and verifies the result of each.
//
// The program has no names, and the origin() of each node is its number in the NameTable. A node
// that a rewrite makes takes the origin of the one that it stands for, or 0, so that errors cite
// the user's names and lines. A callee that it makes keeps the origin of the kernel that it comes
// from, and its name() is a suffix for that kernel's name, such as "_packed". It must be valid as
// input, since it is compiled and cached like any kernel.
#pragma once

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"
#include "core/passes/passes.h"

namespace kiln {

// `options` are those that the callees will be compiled with. For the interpreter, they have
// neither target, and `schedule` is false.
absl::StatusOr<Function> RewriteProgram(Function program, const PassOptions& options);

// On one device, a Placed is its source.
Function DropPlacements(Function program, const PassOptions& options);

// A call that only copies one tensor into its result becomes a Reshaped, unless a later write could
// tell the two apart. What the kernel's signature would have checked is then asserted.
Function AliasCopies(Function program, const PassOptions& options);

// For a CPU: where calls only make a weight larger, as by dequantising it, and a contraction could
// as well do that as it goes, they become part of its kernel. The weight then stays small.
Function KeepWeightsNarrow(Function program, const PassOptions& options);

// For a CPU: a call joins the only one that reads its result, if the schedule would then run them
// in one loop nest. The result becomes a temporary, which the schedule shrinks or removes.
Function FuseCalls(Function program, const PassOptions& options);

// For a CPU: gives each contraction its constant factor in panels (core/schedule/cpu/panels.h). A
// new call, which runs at load, moves each tensor's elements, and a variant of the kernel finds
// them in their new places.
Function PackWeights(Function program, const PassOptions& options);

// Leaves no statement whose tensors or size nothing uses. A call that writes a parameter stays,
// and so does an Exchange.
Function DropUnused(Function program, const PassOptions& options);

}  // namespace kiln
