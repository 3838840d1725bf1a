// Writes LLVM IR for a lowered function. Internal to this package.
//
// In a loop of lanes, statements run once for all lanes: a value that is the same in every lane is
// an LLVM scalar, any other a vector, and a condition that differs between lanes becomes a mask.
// A bool is an i1, and a narrow float the integer that encodes it.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/analysis/lanes.h"
#include "core/cpu_target.h"
#include "core/runtime/abi.h"

namespace kiln {

// One for each LLVM function: the kernel, or the body of a parallel loop.
class Emitter {
 public:
  static void EmitKernel(Function function, const CpuTarget& target, bool fast_math,
                         llvm::Module& module);

 private:
  using Values = llvm::SmallVector<llvm::Value*, 4>;
  using Emission = absl::FunctionRef<llvm::Value*()>;

  // What all functions of a kernel have in common.
  struct Shared {
    llvm::Module& module;
    const CpuTarget& target;
    bool fast_math;
    Simplifier simplifier;
    // Accesses with different tags do not alias.
    llvm::MDNode* tag_root;
    NodeMap<llvm::MDNode*> tags;
  };

  // Where a jump goes, and how many of `held_` outlive it.
  struct Loop {
    llvm::BasicBlock* next;
    llvm::BasicBlock* done;
    size_t held;
  };

  // Starts a function that takes the KernelContext and then `parameters`, and returns a status.
  Emitter(Shared& shared, llvm::StringRef name, llvm::ArrayRef<llvm::Type*> parameters);

  // ---- statements.cc

  void BindSlots(Function function);
  void EmitStatement(Stmt statement);
  void EmitSequence(Seq sequence);
  void EmitIf(If branch);
  void EmitWhile(While loop);
  void EmitFor(For loop);
  void EmitCounting(For loop, llvm::Value* begin, llvm::Value* end);
  void EmitLoopBody(Stmt body, llvm::BasicBlock* next, llvm::BasicBlock* done);
  void EmitParallel(For loop);
  void EmitJump(Jump jump);
  void EmitReturn(Return exit);
  // Releases all but the first `kept` of `held_`, on this path.
  void EmitReleases(size_t kept);
  llvm::BasicBlock* NewBlock(llvm::StringRef name);
  void Branch(
      llvm::Value* condition, absl::FunctionRef<void()> then_body,
      absl::FunctionRef<void()> else_body = [] {});
  // Narrows the mask to the lanes in which `condition` holds, while `body` is emitted.
  void Masked(llvm::Value* condition, absl::FunctionRef<void()> body);
  // Calls the function at this offset in the KernelContext.
  llvm::Value* CallContext(size_t member, llvm::Type* result, Values args);
  // If `condition` holds, reports a fault whose members after `kind` are `details()`, and returns.
  void FailIf(llvm::Value* condition, FaultKind kind, absl::FunctionRef<Values()> details);

  // ---- expressions.cc

  llvm::Value* Emit(Expr expr);
  llvm::Value* EmitCall(Call call);
  llvm::Value* EmitConstant(Constant constant);
  llvm::Value* EmitChoice(Expr condition, Expr then_value, Expr else_value);
  llvm::Value* EmitLaneComparison(Call call);
  llvm::Value* EmitNative(Call call, const Values& args);
  llvm::Value* EmitCast(Type from, Type to, llvm::Value* value);
  llvm::Value* EmitDivision(Call call, llvm::Value* a, llvm::Value* b);
  llvm::Value* EmitLibraryCall(Call call, const Values& args);
  llvm::Value* EmitCheckedIndex(const Values& args);
  // Whether evaluating it is harmless even where the program would not.
  bool IsSpeculable(Expr expr) const;
  // Emits without remembering the parts, for code that not every path or lane runs.
  llvm::Value* Aside(Emission emit);
  llvm::Value* Fork(llvm::Value* condition, Emission then_value, Emission else_value);
  llvm::Type* TypeOf(Type type);
  llvm::Value* Splat(llvm::Value* value);
  // Makes all of them vectors, if any is one.
  void Unify(Values& values);

  // ---- dots.cc

  // Null for any other operator.
  llvm::Value* EmitDot(Call call, const Values& args);

  // ---- avx512.cc

  // These give null where they do not apply.
  llvm::Value* EmitForAvx512(Call call);
  llvm::Value* EmitScaledExp(Expr x);
  llvm::Value* EmitNibbleLookup(Call offset);

  // ---- amx.cc

  // For a loop with kAmxKey.
  void EmitAmxProduct(For rows);
  // Binds the variable to every `stride`th step of the loop, while `body` is emitted.
  void EmitStriding(For loop, int64_t stride, absl::FunctionRef<void()> body);

  // ---- memory.cc

  // Gives storage that the caller must release, or null if it is on the stack.
  llvm::Value* EmitAllocation(Buffer buffer);
  llvm::Value* StackSlot(llvm::Type* type);
  llvm::Value* EmitLoad(Load load);
  llvm::Value* EmitShuffledLoad(Buffer buffer, const LaneLayout& layout, llvm::Value* base);
  // For each active lane, values of type `element` that start at its own `index`, or that follow
  // one another from `address`.
  llvm::Value* ReadScattered(Buffer buffer, llvm::Type* element, Expr index);
  llvm::Value* ReadMasked(Buffer buffer, llvm::Type* element, llvm::Value* address);
  llvm::Value* EmitWordAt(Load first);
  void EmitStore(Assign assign);
  void EmitPrefetch(Load load);
  llvm::Value* EmitAtomicAdd(Load element, Expr addend);
  // Also gives the offset of lane 0, unless the layout is scattered.
  LaneLayout LayoutOf(Expr index, llvm::Value*& base);
  Values LaneAddresses(Buffer buffer, Expr index);
  llvm::Type* ElementOf(Buffer buffer);
  llvm::Value* AddressOf(Buffer buffer, llvm::Value* offset);
  llvm::Value* Read(Buffer buffer, llvm::Type* type, llvm::Value* address);
  llvm::Value* Tag(Buffer buffer, llvm::Instruction* access);

  Shared& shared_;
  llvm::Function* function_;
  llvm::IRBuilder<> ir_;
  // Of variables, and the addresses of buffers.
  NodeMap<llvm::Value*> bindings_;
  llvm::Value* tensors_overlap_ = nullptr;
  llvm::Value* fault_ = nullptr;
  int64_t stack_bytes_ = 0;
  // The storage that the open sequences must release, and the open loops.
  Values held_;
  std::vector<Loop> loops_;

  // The expressions of the statement in hand that are already computed, and their order.
  NodeMap<llvm::Value*> computed_;
  Nodes computed_order_;

  // The loop of lanes that is being emitted, if any. Without a mask, all lanes are active.
  Var lane_;
  int64_t lanes_ = 0;
  llvm::Value* mask_ = nullptr;
};

inline bool IsVector(const llvm::Value* value) { return value->getType()->isVectorTy(); }

}  // namespace kiln
