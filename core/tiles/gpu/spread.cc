#include "core/tiles/gpu/spread.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/status_macros.h"

namespace kiln::tiles {
namespace {

// Longer loops are not unrolled, so their conditions cost nothing to compile.
constexpr int64_t kMaxTrimmedExtent = 1024;

// Drops the steps at either end of each round's loop in which the deal has no point.
void Trim(Simplifier& simplifier, const TileAxes& axes, Deal& deal) {
  for (const Level& level : std::exchange(deal.rounds, {})) {
    const auto is_idle = [&](int64_t step) {
      return std::ranges::any_of(deal.conditions, [&](Expr condition) {
        const Expr then = Substitute(condition, level.var, MakeInt(condition.store(), step));
        return then != condition && ConstantInt(simplifier.Simplify(then)) == 0;
      });
    };
    const int64_t extent = *ConstantInt(level.extent);
    int64_t begin = 0, end = extent;
    while (extent <= kMaxTrimmedExtent && end - begin > 1 && is_idle(begin)) ++begin;
    while (extent <= kMaxTrimmedExtent && end - begin > 1 && is_idle(end - 1)) --end;
    if (end - begin == extent) {
      deal.rounds.push_back(level);
      continue;
    }
    Expr step = MakeInt(simplifier.store(), begin);
    if (end - begin > 1) {
      const Expr count = MakeInt(simplifier.store(), end - begin);
      step = step + deal.rounds.emplace_back(simplifier.NewCounter("slot", count), count).var;
    }
    for (const TileAxis& axis : axes) {
      Expr& position = deal.positions[axis.var];
      position = simplifier.SimplifyIndex(Substitute(position, level.var, step));
    }
    for (const Expr condition : std::exchange(deal.conditions, {})) {
      deal.Require(simplifier, Substitute(condition, level.var, step));
    }
  }
}

}  // namespace

Spread::Spread(const Census& census, Buffer buffer)
    : census_(&census),
      buffer_(buffer),
      layout_(Canonical(FromNode(buffer.layout()))),
      shape_(*ShapeOf(buffer.shape())) {
  // Terms that end where dimensions do let each coordinate have loops of its own.
  Terms terms;
  for (const Terms& group : Group(layout_, shape_).value_or(std::vector<Terms>{layout_.shard})) {
    terms.insert(terms.end(), group.begin(), group.end());
  }
  int64_t unit = Size(layout_);
  for (const Term& term : terms) digits_.push_back({term, unit /= term.extent});
}

absl::StatusOr<Spread> Spread::Of(const Census& census, Buffer buffer) {
  Spread spread(census, buffer);
  for (size_t axis = 1; axis < kAxisNames.size(); ++axis) {
    KILN_RETURN_IF_ERROR(spread.FindDigits(static_cast<LayoutAxis>(axis)));
  }
  spread.FindKeys();
  return spread;
}

// Takes this thread's id apart, from the longest stride down.
absl::Status Spread::FindDigits(LayoutAxis axis) {
  TermsOnAxis terms;
  for (Digit& digit : digits_) {
    if (digit.term.axis == axis) terms.emplace_back(digit.term, &digit.value);
  }
  for (const Term& term : layout_.replicas) {
    if (term.axis == axis && term.stride != 0) terms.emplace_back(term, nullptr);
  }
  if (terms.empty() && layout_.offset[axis] == 0) return absl::OkStatus();
  std::ranges::stable_sort(terms, std::greater(), [](const auto& t) { return t.first.stride; });
  int64_t reach = 0;
  for (const auto& [term, digit] : std::views::reverse(terms)) {
    if (term.stride <= reach) return TabulateDigits(axis, terms);
    reach += (term.extent - 1) * term.stride;
  }
  const Expr id = census_->kernel.IdOn(axis) - layout_.offset[axis];
  Expr rest = id, sum = Like(id, 0);
  for (size_t i = 0; i < terms.size(); ++i) {
    const auto& [term, digit] = terms[i];
    if (i > 0 && terms[i - 1].first.stride % (term.stride * term.extent) != 0) {
      rest = FloorMod(rest, terms[i - 1].first.stride);
    }
    const Expr value =
        simplifier().SimplifyIndex(FloorMod(FloorDiv(rest, term.stride), term.extent));
    if (digit != nullptr) *digit = value;
    sum = sum + value * term.stride;
  }
  holds_.push_back(Eq(sum, id));
  return absl::OkStatus();
}

// Where the strides interleave, no division gives a digit, so each of its bits is looked up.
absl::Status Spread::TabulateDigits(LayoutAxis axis, const TermsOnAxis& terms) {
  const std::string_view name = kAxisNames[static_cast<size_t>(axis)];
  // The digits of each id that the terms so far reach. Those of a replica are all 0.
  std::map<int64_t, std::vector<int64_t>> digits = {{layout_.offset[axis], {}}};
  for (const auto& [term, digit] : terms) {
    if (term.extent > kMaxBlockThreads || std::ssize(digits) > kMaxBlockThreads) {
      return Because("has a layout with more steps along ", name, " than a block has threads");
    }
    for (auto& [id, own] : std::exchange(digits, {})) {
      own.push_back(0);
      for (int64_t step = 0; step < term.extent; ++step) {
        if (digit != nullptr) own.back() = step;
        if (digits.emplace(id + step * term.stride, own).first->second == own) continue;
        return Because(
            "has a layout that puts two elements in one register, since its steps along ", name,
            " overlap");
      }
    }
  }
  const Kernel& kernel = census_->kernel;
  const auto where = [&](const auto& holds) {
    ThreadSet yes, no;
    for (int64_t thread = 0; thread < kernel.threads; ++thread) {
      const auto found = digits.find(Kernel::IdOn(axis, thread));
      (found != digits.end() && holds(found->second) ? yes : no).set(thread);
    }
    return yes.none() ? Expr(MakeBool(kernel.store(), false)) : census_->Separate(yes, no);
  };
  for (size_t i = 0; i < terms.size(); ++i) {
    const auto& [term, digit] = terms[i];
    if (digit == nullptr) continue;
    Expr value = kernel.Int(0);
    for (int64_t bit = 1; bit < term.extent; bit *= 2) {
      const Expr is_set = where([&](const auto& own) { return (own[i] & bit) != 0; });
      value = value + Select(is_set, kernel.Int(bit), kernel.Int(0));
    }
    *digit = FloorMod(value, term.extent);
  }
  holds_.push_back(where([](const auto& /*own*/) { return true; }));
  return absl::OkStatus();
}

void Spread::FindKeys() {
  const Kernel& kernel = census_->kernel;
  Expr key = kernel.Int(0);
  for (const Digit& digit : digits_) key = digit.value ? key + digit.value * digit.unit : key;
  key = key_ = simplifier().SimplifyIndex(key);
  for (const Expr condition : holds_) key = Select(condition, key, kernel.Int(-1));
  const std::vector<int64_t> keys = *census_->Tabulate(key);
  for (const int64_t each : keys) keys_.push_back(each < 0 ? std::nullopt : std::optional(each));
  ThreadSet firsts, others, idle;
  for (const std::vector<int64_t>& team : census_->teams()) {
    absl::flat_hash_set<Key> seen;
    for (const int64_t thread : team) {
      (!keys_[thread] ? idle : seen.insert(*keys_[thread]).second ? firsts : others).set(thread);
    }
  }
  if (idle.none()) holds_.clear();
  is_first_ = census_->Separate(firsts, others);
}

Spread::Key Spread::KeyOf(int64_t index) const {
  Key key = 0;
  for (const auto& [term, unit, value] : digits_) {
    if (value) key += index / unit % term.extent * unit;
  }
  return key;
}

absl::Status Spread::CheckReach(const Window& window) const {
  int64_t all_keys = 1;
  for (const Digit& digit : digits_) all_keys *= digit.value ? digit.term.extent : 1;
  std::vector<std::vector<int64_t>> ends;
  for (const std::vector<int64_t>& team : census_->teams()) {
    absl::flat_hash_set<Key> held;
    for (const int64_t thread : team) {
      if (keys_[thread]) held.insert(*keys_[thread]);
    }
    if (std::ssize(held) == all_keys) continue;
    while (ends.size() < 2 * shape_.size()) {
      const size_t d = ends.size() / 2;
      const Expr end =
          ends.size() % 2 == 0 ? window.begins[d] : window.begins[d] + window.extents[d];
      std::optional<std::vector<int64_t>> values = census_->Tabulate(end);
      if (!values) return absl::OkStatus();
      ends.push_back(*std::move(values));
    }
    // The window's elements, less the steps that stay within one thread.
    std::vector<int64_t> indices = {0};
    int64_t unit = *Count(shape_);
    for (size_t d = 0; d < shape_.size(); ++d) {
      unit /= shape_[d];
      const int64_t begin = std::max<int64_t>(ends[2 * d][team[0]], 0);
      const int64_t end = std::min(ends[2 * d + 1][team[0]], shape_[d]);
      for (const int64_t outer : std::exchange(indices, {})) {
        for (int64_t i = begin; i < end; ++i) indices.push_back(outer + i * unit);
      }
    }
    const auto lacking =
        std::ranges::find_if(indices, [&](int64_t index) { return !held.contains(KeyOf(index)); });
    if (lacking == indices.end()) continue;
    std::vector<int64_t> element = shape_;
    int64_t index = *lacking;
    for (size_t d = shape_.size(); d-- > 0; index /= shape_[d]) element[d] = index % shape_[d];
    return Because("is spread over other threads: its layout gives element [",
                   absl::StrJoin(element, ", "), "] to none of those that run the call",
                   team.size() == 1 ? "; use .local() for one thread's share" : "");
  }
  return absl::OkStatus();
}

Deal Spread::DealAsHeld(Load element, const TileAxes& axes) const {
  Store& store = element.store();
  Deal deal = {.conditions = holds_, .is_first = has_copies() ? is_first_ : Expr()};
  Expr index = key_;
  for (const auto& [term, unit, value] : digits_) {
    if (value) continue;
    const Expr extent = MakeInt(store, term.extent);
    index = index +
            deal.rounds.emplace_back(simplifier().NewCounter("slot", extent), extent).var * unit;
  }
  const Window window = Window::Of(simplifier(), element, axes);
  int64_t unit = *Count(shape_);
  deal.Require(simplifier(), Lt(index, unit));
  for (size_t d = 0; d < shape_.size(); ++d) {
    unit /= shape_[d];
    const Expr position =
        simplifier().SimplifyIndex(FloorMod(FloorDiv(index, unit), shape_[d]) - window.begins[d]);
    for (const TileAxis& axis : axes) {
      if (Mentions(element.indices()[d], axis.var)) deal.positions[axis.var] = position;
    }
    deal.Require(simplifier(), Ge(position, 0));
    deal.Require(simplifier(), Lt(position, window.extents[d]));
  }
  Trim(simplifier(), axes, deal);
  return deal;
}

Expr Spread::IndexOf(Load element) const {
  const Buffer dense = MakeBuffer(element.store(), "", element.type(), buffer_.fields().shape);
  return simplifier().Offset(dense, element.indices()).ToExpr(element.store());
}

bool Spread::IsHeld(Load element, const Nodes& conditions) const {
  const Expr index = IndexOf(element);
  Expr key = Like(index, 0);
  for (const auto& [term, unit, value] : digits_) {
    if (value) key = key + FloorMod(FloorDiv(index, unit), term.extent) * unit;
  }
  const auto always = [&](Expr claim) { return census_->Always(claim, conditions); };
  return always(Eq(key, key_)) && std::ranges::all_of(holds_, always);
}

std::vector<Load> Spread::InShare(Load element, const Nodes& conditions) const {
  const Kernel& kernel = census_->kernel;
  const auto first = std::ranges::find_if(keys_, [](const auto& key) { return key.has_value(); });
  std::vector<Load> places;
  for (int64_t i = 0; const std::optional<Layout> copy = Copy(layout_, i); ++i) {
    Expr place = simplifier().SimplifyIndex(Place(*copy, IndexOf(element)));
    // Registers need an index that is plainly the same in all threads.
    const Expr common = simplifier().SimplifyIndex(kernel.AtThread(place, first - keys_.begin()));
    if (common != place && census_->Always(Eq(place, common), conditions)) place = common;
    places.emplace_back(MakeLoad(kernel.shares.at(buffer_), {place}));
  }
  return places;
}

}  // namespace kiln::tiles
