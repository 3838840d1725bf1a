#include "server/daemon/tuning/subjects.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/runtime/signature.h"
#include "server/daemon/modules/kernel_set.h"
#include "server/daemon/modules/stored.h"
#include "server/daemon/requests/host_tensor.h"

namespace kiln::server {
namespace {

using FunctionsByName = std::map<std::string, v1::CanonicalFunction>;

// Only a program runs kernels. One that runs none then has no candidates, as a kernel might.
struct Contents {
  FunctionsByName kernels, callees;
  // By the index of the program.
  std::map<size_t, std::vector<v1::CanonicalFunction>> programs;
};

absl::StatusOr<Contents> ContentsOf(Modules& modules, const Modules::Order& order,
                                    const std::string& name, const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const auto callees, modules.CalleesOf(order, caller));
  Contents chosen;
  std::set<std::string_view> names;
  for (size_t index = 0; index < callees.size(); ++index) {
    const std::string& own = order.functions.outline.functions(index).names().function();
    names.insert(own);
    for (const v1::CanonicalFunction& callee : callees[index]) {
      names.insert(callee.names().function());
      if (callee.names().function() == name) chosen.callees.emplace(name, callee);
    }
    if (!name.empty() && name != own) continue;
    if (callees[index].empty()) {
      chosen.kernels.emplace(own, order.functions.Whole(index));
    } else {
      chosen.programs.emplace(index, callees[index]);
    }
  }
  if (name.empty() || names.contains(name)) return chosen;
  return NoSuchKernel(name, std::vector<std::string_view>(names.begin(), names.end()));
}

class Finder {
 public:
  Finder(Daemon& daemon, const Build& build, const SymbolValues& symbols, Examples& examples,
         const Caller& caller)
      : compiler_(daemon.compiler()),
        build_(build),
        symbols_(symbols),
        examples_(examples),
        caller_(caller) {}

  absl::Status AddKernel(const v1::CanonicalFunction& function) {
    KILN_ASSIGN_OR_RETURN(Subject* const subject, Add(function));
    KILN_RETURN_IF_ERROR(ReadExamples(subject->image.signature(), function.names()));
    if (subject->image.decisions().empty() || subject->workload.ok()) return absl::OkStatus();
    subject->calls = 1;
    subject->workload =
        WorkloadOf(subject->image.signature(), function.names(), examples_, symbols_);
    return subject->workload.status();
  }

  // A kernel that it calls at several sizes is timed at the largest.
  absl::Status AddProgram(const v1::CanonicalFunction& function,
                          const std::vector<v1::CanonicalFunction>& callees) {
    KILN_ASSIGN_OR_RETURN(const Subject program, Untuned(function));
    const v1::Plan& plan = program.image.plan();
    KILN_RETURN_IF_ERROR(ReadExamples(program.image.signature(), function.names()));
    const absl::StatusOr<Workload> whole =
        WorkloadOf(program.image.signature(), function.names(), examples_, symbols_);
    for (const v1::Plan::Step& step : plan.steps()) {
      if (!step.has_call()) continue;
      const v1::CanonicalFunction& callee = callees.at(step.call().callee());
      KILN_ASSIGN_OR_RETURN(Subject* const subject, Add(callee));
      if (subject->image.decisions().empty()) continue;
      KILN_RETURN_IF_ERROR(whole.status());
      ++subject->calls;
      absl::StatusOr<Workload> own =
          WorkloadOfCall(plan, *whole, step.call(), subject->image.signature(), callee.names());
      if (!subject->workload.ok() ||
          (own.ok() && own->Elements() > subject->workload->Elements())) {
        subject->workload = std::move(own);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Subject>> Finish() && {
    for (const auto& [name, example] : examples_) {
      if (parameters_.contains(name)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("nothing that is tuned has a parameter '", name, "'"));
    }
    for (const auto& [name, value] : symbols_) {
      if (integers_.contains(name)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("nothing that is tuned has a size '", name, "'"));
    }
    std::vector<Subject> subjects;
    for (auto& [digest, subject] : subjects_) subjects.push_back(std::move(subject));
    return subjects;
  }

 private:
  absl::StatusOr<Subject> Untuned(const v1::CanonicalFunction& function) {
    Subject subject;
    subject.function = function;
    subject.key = CachingCompiler::Key(function.digest(), build_);
    subject.stored = compiler_.Find(subject.key).stored;
    if (subject.stored == nullptr) {
      const auto compiled = compiler_.Compile(function, function.ir(), build_, caller_);
      KILN_RETURN_IF_ERROR(InFunction(function, compiled.status()));
      subject.stored = compiled->stored;
    }
    KILN_ASSIGN_OR_RETURN(subject.image, ImageOf(subject.stored));
    subject.workload = absl::NotFoundError("its schedule has no other candidates");
    return subject;
  }

  absl::StatusOr<Subject*> Add(const v1::CanonicalFunction& function) {
    if (!subjects_.contains(function.digest())) {
      KILN_ASSIGN_OR_RETURN(subjects_[function.digest()], Untuned(function));
    }
    return &subjects_[function.digest()];
  }

  // Notes the function's names, and turns the `values` of its examples into data.
  absl::Status ReadExamples(const v1::Signature& signature, const v1::NameTable& names) {
    for (int slot = 0; slot < signature.parameters_size() + signature.symbols_size(); ++slot) {
      const std::string name = runtime::SlotName(signature, names, slot);
      if (!runtime::SlotAt(signature, slot).has_tensor()) integers_.insert(name);
      if (slot >= signature.parameters_size()) continue;
      parameters_.insert(name);
      const auto example = examples_.find(name);
      if (example == examples_.end() || example->second.tensor().values().empty()) continue;
      v1::HostTensor& tensor = *example->second.mutable_tensor();
      if (tensor.dtype().empty()) tensor.set_dtype(signature.parameters(slot).dtype());
      if (const absl::Status status = ValuesToData(tensor); !status.ok()) {
        return absl::InvalidArgumentError(
            absl::StrCat(runtime::ArgumentText(signature, names, slot), ": ", status.message()));
      }
    }
    return absl::OkStatus();
  }

  CachingCompiler& compiler_;
  const Build& build_;
  const SymbolValues& symbols_;
  Examples& examples_;
  const Caller& caller_;
  std::map<std::string, Subject> subjects_;  // By digest.
  std::set<std::string> parameters_, integers_;
};

}  // namespace

absl::StatusOr<std::vector<Subject>> FindSubjects(Daemon& daemon, const Modules::Order& order,
                                                  const v1::TuneRequest& request,
                                                  Examples& examples, const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(Contents contents,
                        ContentsOf(daemon.modules(), order, request.kernel(), caller));
  Finder finder(daemon, order.build, request.symbols(), examples, caller);
  for (const auto& [index, callees] : contents.programs) {
    KILN_RETURN_IF_ERROR(finder.AddProgram(order.functions.Whole(index), callees));
  }
  // A module's programs stand for its kernels.
  if (contents.programs.empty()) {
    contents.kernels.merge(contents.callees);
    for (const auto& [name, kernel] : contents.kernels) {
      KILN_RETURN_IF_ERROR(finder.AddKernel(kernel));
    }
  }
  return std::move(finder).Finish();
}

absl::StatusOr<std::vector<v1::CanonicalFunction>> KernelsNamed(Modules& modules,
                                                                const Modules::Order& order,
                                                                const std::string& name,
                                                                const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(Contents contents, ContentsOf(modules, order, name, caller));
  contents.kernels.merge(contents.callees);
  for (const auto& [index, callees] : contents.programs) {
    for (const v1::CanonicalFunction& callee : callees) {
      contents.kernels.emplace(callee.names().function(), callee);
    }
  }
  std::vector<v1::CanonicalFunction> kernels;
  for (auto& [own, kernel] : contents.kernels) kernels.push_back(std::move(kernel));
  return kernels;
}

}  // namespace kiln::server
