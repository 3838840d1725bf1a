// The code that replaces one operator on fragments. An instruction writes to a temporary, so that a
// fragment has only plain loads and stores, and shrinks like any other local.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/passes/gpu/fragments/places.h"
#include "core/passes/gpu/fragments/registers.h"
#include "core/passes/passes.h"

namespace kiln {

// What lower-fragments knows of a function.
struct Fragments {
  struct Home {
    Registers registers;
    // These two are only for a fragment's scope. The second is the buffer, or its tiles in a
    // column.
    std::optional<FragmentLayout> layout;
    Buffer matrix;
  };

  // Null if it is not in registers.
  const Home* HomeOf(Buffer buffer) const;
  // Keeps the first reason, for the current statement.
  void Refuse(const auto&... words) {
    if (!refusal) refusal = {origin, absl::StrCat(words...)};
  }
  // Says that a buffer cannot be in registers: a warp's is then in memory, and a fragment refused.
  void Evict(Buffer root, std::string_view reason);

  Simplifier& simplifier;
  Places places;
  const GpuTarget& gpu;
  NodeMap<Home> homes;
  NodeSet evicted;
  uint32_t origin = 0;
  std::optional<Refusal> refusal;
};

class WarpCode {
 public:
  // The elements in one register. Of a buffer with a Home, the first will do.
  using Operand = Nodes;

  // One tile of a fragment.
  struct Tile {
    Load first;
    FragmentLayout layout;
  };

  WarpCode(Fragments& fragments, Lane lane)
      : fragments(fragments), lane(lane), store_(fragments.simplifier.store()) {}

  Expr Int(int64_t number) const { return MakeInt(store_, number); }
  void Add(Stmt statement) { statements_.push_back(statement); }
  Stmt Finish() const { return MakeSeq(store_, statements_); }

  Place Open(Expr pointer, Type type, std::string_view scope) {
    return fragments.places.Open(pointer, type, scope, statements_);
  }
  Load At(const Place& place, Expr further) { return fragments.places.At(place, further); }

  // The tile with that index, which counts from the start of a matched region if it cites the
  // region's offset. Empty after a refusal.
  std::optional<Tile> TileAt(Expr pointer, Expr index);
  // Element `step` of this lane's run in a patch of the tile.
  Load ElementOf(const Tile& tile, Expr across, Expr along, Expr step);

  Expr Get(const Operand& operand, Type type);
  void Set(const Operand& operand, Expr word);

  // Sets the registers to the elements that `element` gives for each counter below `count`.
  void Gather(std::span<const Operand> registers, int64_t count,
              absl::FunctionRef<Load(Expr)> element);
  // ldmatrix, for which this lane names the row that starts at `first`.
  void LoadRows(std::span<const Operand> registers, Load first, bool transposes);
  // An empty operand stands for zeros, or discards a result.
  void Multiply(const ptx::Instruction& mma, std::span<const Operand> d, std::span<const Operand> a,
                std::span<const Operand> b, std::span<const Operand> c);

  // Asks for rows that are an odd multiple of `elements` long.
  void StaggerRows(Buffer buffer, int64_t elements);

  Fragments& fragments;
  const Lane lane;

 private:
  Load WordOf(const Operand& operand);
  Buffer Temporary(Type type, size_t count);
  void SetFrom(std::span<const Operand> registers, Buffer temporary);

  Store& store_;
  Nodes statements_;
};

// These lower fill_fragment, load_matrix_sync, store_matrix_sync and mma_sync; and the rest.
void LowerWmma(Call call, WarpCode& code);
void LowerLegacyMma(Call call, WarpCode& code);

}  // namespace kiln
