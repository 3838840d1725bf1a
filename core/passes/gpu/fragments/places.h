// Turns a pointer back into the indices of an element, which compaction and barriers can read.
#pragma once

#include <optional>
#include <string_view>

#include "core/analysis/simplifier.h"

namespace kiln {

// That many elements after the buffer's first, in its storage.
struct Place {
  Buffer buffer;
  Polynomial offset;
};

// The digits of `number`, of which the first is unbounded.
Nodes Delinearize(Simplifier& simplifier, Expr number, std::span<const Node> extents);

// Of a body that lower-blocks has lowered.
class Places {
 public:
  Places(Simplifier& simplifier, Stmt body);

  // Empty unless it leads to an element of one known buffer.
  std::optional<Place> Of(Expr pointer);
  // Where elements of that type start at the pointer: if in no dense buffer of that type, then in a
  // view that is added to `statements`. It has `scope` unless a better one is known.
  Place Open(Expr pointer, Type type, std::string_view scope, Nodes& statements);

  // The buffer that a match or a view is another name for, or else itself.
  Buffer RootOf(Buffer buffer) const;
  // Null unless a Match declares it.
  Match MatchOf(Buffer buffer) const;

  // These give elements of a root. At takes a place that Open gave.
  Load InRoot(Buffer buffer, Nodes indices);
  Load At(const Place& place, Expr further) {
    return At(place.buffer, place.offset + simplifier_.Index(further));
  }

  // The Lets that give a match's symbols their values, so that it can be dropped.
  Stmt Definitions(Match match);

 private:
  Load At(Buffer buffer, const Polynomial& offset);
  std::optional<Nodes> WithinRegion(Match match, Polynomial offset);
  Nodes StridesOf(Buffer buffer);
  Polynomial OffsetOf(Buffer buffer, std::span<const Node> indices);

  Store& store_;
  Simplifier& simplifier_;
  NodeMap<Match> matches_;
  // The first element of each view that has the type of a dense root.
  NodeMap<Place> views_;
};

}  // namespace kiln
