#include "core/schedule/steps.h"

#include <algorithm>

namespace kiln {

bool Step::Uses(Buffer buffer) const {
  if (stage) return stage->Uses(buffer);
  return !statement.Is<Allocate>() && Mentions(statement, buffer);
}

bool Step::MayWrite(Buffer buffer) const { return stage ? stage->Writes(buffer) : Uses(buffer); }

bool Sequence::IsPrivateTo(Buffer buffer, size_t first, size_t end) const {
  for (size_t i = 0; i < steps.size(); ++i) {
    if ((i < first || i >= end) && steps[i].Uses(buffer)) return false;
  }
  return temporaries.contains(buffer);
}

Sequence ReadSequence(const Nodes& statements,
                      absl::FunctionRef<Step(Stmt, const NodeSet&)> recognize) {
  Sequence sequence;
  Steps& steps = sequence.steps;
  NodeSet unwritten;
  for (const Stmt statement : statements) {
    if (const Allocate allocate = statement.As<Allocate>()) {
      sequence.temporaries.insert(allocate.buffer());
      unwritten.insert(allocate.buffer());
      // Ahead of the stages before it, so that it does not part them from those after.
      auto place = steps.end();
      while (place != steps.begin() && (place - 1)->stage) --place;
      steps.insert(place, {.statement = statement});
      continue;
    }
    steps.push_back(recognize(statement, unwritten));
    for (const Buffer buffer : Collect<Buffer>(statement)) unwritten.erase(buffer);
  }
  return sequence;
}

Stmt WithoutUnusedBuffers(Store& store, Nodes statements) {
  NodeSet used;
  for (const Stmt statement : statements) {
    if (statement.Is<Allocate>()) continue;
    for (const Buffer buffer : Collect<Buffer>(statement)) used.insert(buffer);
  }
  std::erase_if(statements, [&](Stmt statement) {
    return statement.Is<Allocate>() && !used.contains(Allocate(statement).buffer());
  });
  return MakeSeq(store, statements);
}

bool ParametersMayOverlap(Function function) {
  return !IsNoalias(function) &&
         std::ranges::count_if(function.parameters(), &Node::Is<Buffer>) >= 2;
}

}  // namespace kiln
