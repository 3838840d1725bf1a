// Builds a kernel, compiles it and launches it. docs/cpp.md says how to build this project.
#include <iostream>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cpp/builder/builder.h"
#include "client/cpp/client.h"

namespace kb = kiln::builder;
namespace kc = kiln::client;

int main() {
  const kb::Expr n = kb::Symbol("n", kb::kInt64);
  const kb::Function square({"square"}, [&](kb::FunctionBuilder& f) {
    const kb::Buffer x = f.Tensor({"x", {n}, kb::kFloat32});
    f.Serial(n, [&](const kb::LoopVar& i) { f.Store(x(i), x(i) * x(i)); });
  });

  kc::Client client = kc::Client::Connect().value();
  kc::Kernel kernel = client.Compile(kb::Module({square})).value().Find("square").value();

  std::vector<float> values = {1, 2, 3, 4};
  if (const absl::Status status = kernel({kc::ArrayView(values, {4})}); !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::cout << absl::StrJoin(values, " ") << '\n';
}
