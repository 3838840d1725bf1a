// The canonical form of a function, which the cache hashes and the compiler is given: its protobuf
// form (protobuf/wire.h) with names, lines and weights set apart.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {

// The public functions of a module that ReadSource gave, sorted by name.
v1::CanonicalModule Canonicalize(Module module);

// Reads and verifies the `ir` of a CanonicalFunction. The origin() of each node that is not
// interned is its number, under which a NameTable lists it. Without `names`, all names are empty,
// and so is the hash of each weight. No weight has its bytes.
absl::StatusOr<Function> LoadCanonical(Store& store, std::string_view ir,
                                       const v1::NameTable* names = nullptr);

// A module of them all, with their names. A kernel that several of them are or call is there once.
absl::StatusOr<Module> LoadCanonicalModule(
    Store& store, const google::protobuf::RepeatedPtrField<v1::CanonicalFunction>& functions);

}  // namespace kiln
