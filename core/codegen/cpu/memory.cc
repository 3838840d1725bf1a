// Allocation, loads and stores. Nothing assumes more alignment than one element's.
#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "core/codegen/cpu/emitter.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

constexpr int64_t kMaxStackBuffer = 16 << 10;
constexpr int64_t kMaxStackFrame = 256 << 10;
constexpr int64_t kMaxElements = int64_t{1} << 56;

llvm::Align ElementAlignment(Buffer buffer) { return llvm::Align(Bytes(buffer.type())); }
llvm::Type* VectorOf(llvm::Type* element, int64_t lanes) {
  return llvm::FixedVectorType::get(element, lanes);
}
bool IsInRegisters(Buffer buffer) { return buffer.scope() == kRegisterScope; }

}  // namespace

llvm::Type* Emitter::ElementOf(Buffer buffer) {
  return buffer.type() == Type::kBool ? ir_.getInt8Ty() : TypeOf(buffer.type());
}

llvm::Value* Emitter::StackSlot(llvm::Type* type) {
  llvm::IRBuilder<> entry(&function_->getEntryBlock(), function_->getEntryBlock().begin());
  llvm::AllocaInst* slot = entry.CreateAlloca(type);
  slot->setAlignment(llvm::Align(64));
  return slot;
}

llvm::Value* Emitter::EmitAllocation(Buffer buffer) {
  const Expr size = Max(Min(buffer.shape()[0], kMaxElements), 1);
  const int64_t count = ConstantInt(shared_.simplifier.Simplify(size)).value_or(kMaxElements);
  const int64_t bytes = count * Bytes(buffer.type());
  if (IsInRegisters(buffer) || bytes <= std::min(kMaxStackBuffer, kMaxStackFrame - stack_bytes_)) {
    if (!IsInRegisters(buffer)) stack_bytes_ += bytes;
    bindings_[buffer] = StackSlot(llvm::ArrayType::get(ElementOf(buffer), count));
    return nullptr;
  }
  computed_.clear();
  llvm::Value* wanted = Emit(size * Bytes(buffer.type()));
  llvm::Value* storage = CallContext(offsetof(KernelContext, allocate), ir_.getPtrTy(), {wanted});
  FailIf(ir_.CreateIsNull(storage), FaultKind::kOutOfMemory, [&] {
    llvm::Value* unused = ir_.getInt64(0);
    return Values{unused, unused, unused, unused, wanted};
  });
  return bindings_[buffer] = storage;
}

llvm::Value* Emitter::AddressOf(Buffer buffer, llvm::Value* offset) {
  return ir_.CreateGEP(ElementOf(buffer), bindings_.at(buffer), offset);
}

llvm::Value* Emitter::Tag(Buffer buffer, llvm::Instruction* access) {
  llvm::MDNode*& tag = shared_.tags[buffer];
  if (tag == nullptr) {
    llvm::MDBuilder metadata(ir_.getContext());
    llvm::MDNode* type =
        metadata.createTBAAScalarTypeNode(std::to_string(shared_.tags.size()), shared_.tag_root);
    tag = metadata.createTBAAStructTagNode(type, type, 0);
  }
  access->setMetadata(llvm::LLVMContext::MD_tbaa, tag);
  return access;
}

llvm::Value* Emitter::Read(Buffer buffer, llvm::Type* type, llvm::Value* address) {
  return Tag(buffer, ir_.CreateAlignedLoad(type, address, ElementAlignment(buffer)));
}

LaneLayout Emitter::LayoutOf(Expr index, llvm::Value*& base) {
  LaneLayout layout = {LaneLayout::kUniform};
  if (lane_ && Mentions(index, lane_)) {
    layout = AnalyzeLanes(shared_.simplifier, shared_.simplifier.Index(index), lane_, lanes_);
    if (layout.form == LaneLayout::kScattered) return layout;
    index = layout.base.ToExpr(index.store());
  }
  base = Emit(index);
  // A variable that is bound inside the loop may differ between lanes too.
  return IsVector(base) ? LaneLayout() : layout;
}

Emitter::Values Emitter::LaneAddresses(Buffer buffer, Expr index) {
  Values addresses;
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    // Scalar arithmetic beats taking a vector of 64-bit indices apart, unless it would load again.
    llvm::Value* offset = Emit(index.has_load() ? index
                                                : shared_.simplifier.SimplifyIndex(Substitute(
                                                      index, lane_, MakeInt(index.store(), lane))));
    addresses.push_back(
        AddressOf(buffer, IsVector(offset) ? ir_.CreateExtractElement(offset, lane) : offset));
  }
  return addresses;
}

llvm::Value* Emitter::EmitLoad(Load load) {
  const Buffer buffer = load.buffer();
  llvm::Value* base = nullptr;
  const LaneLayout layout = LayoutOf(load.indices()[0], base);
  const bool is_masked = mask_ != nullptr && !IsInRegisters(buffer);
  llvm::Value* value = nullptr;
  if (layout.form == LaneLayout::kUniform && is_masked) {
    // With no lane active, the address may be anywhere. The context is read instead, for nothing.
    llvm::Value* address =
        ir_.CreateSelect(ir_.CreateOrReduce(mask_), AddressOf(buffer, base), function_->getArg(0));
    value = ir_.CreateAlignedLoad(ElementOf(buffer), address, ElementAlignment(buffer));
  } else if (layout.form == LaneLayout::kUniform) {
    value = Read(buffer, ElementOf(buffer), AddressOf(buffer, base));
  } else if (layout.form == LaneLayout::kContiguous && is_masked) {
    value = ReadMasked(buffer, ElementOf(buffer), AddressOf(buffer, base));
  } else if (layout.form == LaneLayout::kContiguous) {
    value = Read(buffer, VectorOf(ElementOf(buffer), lanes_), AddressOf(buffer, base));
  } else if (layout.form == LaneLayout::kShuffled && !is_masked) {
    value = EmitShuffledLoad(buffer, layout, base);
  } else {
    value = ReadScattered(buffer, ElementOf(buffer), load.indices()[0]);
  }
  return load.type() == Type::kBool ? ir_.CreateIsNotNull(value) : value;
}

llvm::Value* Emitter::EmitShuffledLoad(Buffer buffer, const LaneLayout& layout, llvm::Value* base) {
  const auto [least, most] = std::ranges::minmax(layout.distances);
  int64_t width = std::min(lanes_, most - least + 1);
  std::vector<int64_t> starts = CoveringWindows(layout.distances, width);
  if (const std::optional<int64_t> first = layout.base.AsConstant();
      first && IsInRegisters(buffer)) {
    // Whole rows, or LLVM could not keep them in registers.
    width = lanes_;
    starts.clear();
    for (const int64_t distance : layout.distances) {
      const int64_t start = distance - (*first + distance) % width;
      if (!llvm::is_contained(starts, start)) starts.push_back(start);
    }
  }
  llvm::Value* result = nullptr;
  for (const int64_t start : starts) {
    llvm::SmallVector<int> picks, blend;
    for (const int64_t distance : layout.distances) {
      const bool is_here = start <= distance && distance < start + width;
      blend.push_back(static_cast<int>(picks.size() + (is_here ? lanes_ : 0)));
      picks.push_back(is_here ? static_cast<int>(distance - start) : llvm::PoisonMaskElem);
    }
    llvm::Value* window = Read(buffer, VectorOf(ElementOf(buffer), width),
                               AddressOf(buffer, ir_.CreateAdd(base, ir_.getInt64(start))));
    llvm::Value* picked = ir_.CreateShuffleVector(window, picks);
    result = result == nullptr ? picked : ir_.CreateShuffleVector(result, picked, blend);
  }
  return result;
}

llvm::Value* Emitter::ReadMasked(Buffer buffer, llvm::Type* element, llvm::Value* address) {
  llvm::Type* type = VectorOf(element, lanes_);
  return Tag(buffer, ir_.CreateMaskedLoad(type, address, ElementAlignment(buffer), mask_,
                                          llvm::Constant::getNullValue(type)));
}

llvm::Value* Emitter::ReadScattered(Buffer buffer, llvm::Type* element, Expr index) {
  llvm::Type* type = VectorOf(element, lanes_);
  llvm::Value* result = llvm::Constant::getNullValue(type);
  if (mask_ != nullptr) {
    llvm::Value* addresses = AddressOf(buffer, Splat(Emit(index)));
    return Tag(buffer,
               ir_.CreateMaskedGather(type, addresses, ElementAlignment(buffer), mask_, result));
  }
  uint64_t lane = 0;
  for (llvm::Value* address : LaneAddresses(buffer, index)) {
    result = ir_.CreateInsertElement(result, Read(buffer, element, address), lane++);
  }
  return result;
}

llvm::Value* Emitter::EmitWordAt(Load first) {
  const Buffer buffer = first.buffer();
  const Expr index = first.indices()[0];
  llvm::Type* word = ir_.getInt32Ty();
  bool is_dense = false;
  Expr start = index;
  if (lane_ && Mentions(index, lane_)) {
    const int64_t stride = 4 / Bytes(buffer.type());
    const Polynomial rest = shared_.simplifier.Index(index) - Polynomial(lane_) * stride;
    is_dense = !rest.Mentions(lane_);
    if (is_dense) start = rest.ToExpr(index.store());
  }
  llvm::Value* address = AddressOf(buffer, Emit(start));
  if (IsVector(address) || (!is_dense && mask_ != nullptr))
    return ReadScattered(buffer, word, index);
  if (mask_ != nullptr) return ReadMasked(buffer, word, address);
  return Read(buffer, is_dense ? VectorOf(word, lanes_) : word, address);
}

void Emitter::EmitPrefetch(Load load) {
  llvm::Value* base = nullptr;
  const LaneLayout::Form form = LayoutOf(load.indices()[0], base).form;
  if (form != LaneLayout::kContiguous && lane_) return;
  for (int64_t lane = 0; lane < (lane_ ? lanes_ : 1); lane += kCacheLine / Bytes(load.type())) {
    llvm::Value* address = AddressOf(load.buffer(), ir_.CreateAdd(base, ir_.getInt64(lane)));
    // For reading, into every level of the data cache.
    ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {address->getType()},
                        {address, ir_.getInt32(0), ir_.getInt32(3), ir_.getInt32(1)});
  }
}

// Relaxed, since a parallel loop's end orders everything else.
llvm::Value* Emitter::EmitAtomicAdd(Load element, Expr addend) {
  constexpr auto kOrder = llvm::AtomicOrdering::Monotonic;
  const Type type = addend.type();
  const llvm::Align alignment(Bytes(type));
  llvm::Value* address = AddressOf(element.buffer(), Emit(element.indices()[0]));
  llvm::Value* value = Emit(addend);
  if (!IsNarrowFloat(type)) {
    const auto add = IsFloat(type) ? llvm::AtomicRMWInst::FAdd : llvm::AtomicRMWInst::Add;
    return ir_.CreateAtomicRMW(add, address, value, alignment, kOrder);
  }
  llvm::BasicBlock* before = ir_.GetInsertBlock();
  llvm::BasicBlock* attempt = NewBlock("attempt");
  llvm::BasicBlock* done = NewBlock("done");
  ir_.CreateBr(attempt);
  ir_.SetInsertPoint(attempt);
  // The first attempt guesses 0, and a failure tells what is there.
  llvm::PHINode* seen = ir_.CreatePHI(TypeOf(type), 2);
  const Var old = MakeVar(element.store(), "old", type);
  bindings_[old] = seen;
  llvm::Value* exchange =
      ir_.CreateAtomicCmpXchg(address, seen, Emit(old + addend), alignment, kOrder, kOrder);
  seen->addIncoming(llvm::Constant::getNullValue(TypeOf(type)), before);
  seen->addIncoming(ir_.CreateExtractValue(exchange, 0), ir_.GetInsertBlock());
  ir_.CreateCondBr(ir_.CreateExtractValue(exchange, 1), done, attempt);
  ir_.SetInsertPoint(done);
  return seen;
}

void Emitter::EmitStore(Assign assign) {
  const Buffer buffer = assign.buffer();
  const Expr index = assign.indices()[0];
  llvm::Value* value = Emit(assign.value());
  if (buffer.type() == Type::kBool) {
    value = ir_.CreateZExt(value, value->getType()->getWithNewBitWidth(8));
  }
  const auto write = [&](llvm::Value* what, llvm::Value* address) {
    Tag(buffer, ir_.CreateAlignedStore(what, address, ElementAlignment(buffer)));
  };
  if (!lane_) return write(value, AddressOf(buffer, Emit(index)));

  value = Splat(value);
  llvm::Value* base = nullptr;
  if (LayoutOf(index, base).form == LaneLayout::kContiguous) {
    llvm::Value* address = AddressOf(buffer, base);
    if (mask_ == nullptr) {
      write(value, address);
    } else if (IsInRegisters(buffer)) {
      write(ir_.CreateSelect(mask_, value, Read(buffer, value->getType(), address)), address);
    } else {
      Tag(buffer, ir_.CreateMaskedStore(value, address, ElementAlignment(buffer), mask_));
    }
  } else if (mask_ != nullptr) {
    Tag(buffer, ir_.CreateMaskedScatter(value, AddressOf(buffer, Splat(Emit(index))),
                                        ElementAlignment(buffer), mask_));
  } else {
    uint64_t lane = 0;
    for (llvm::Value* address : LaneAddresses(buffer, index)) {
      write(ir_.CreateExtractElement(value, lane++), address);
    }
  }
}

}  // namespace kiln
