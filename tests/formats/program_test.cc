#include <string>
#include <vector>

#include "core/formats/protobuf/wire.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/traversal.h"
#include "tests/formats/program_helpers.h"

namespace kiln {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// The statements of `main`, as they are printed.
std::string BodyOf(std::string_view source) {
  ExpectPrintsFaithfully(source);
  Store store;
  const std::string script = PrintScript(MustRead(store, source));
  const std::string body = script.substr(script.find('\n', script.rfind("def main")));
  return absl::StrReplaceAll(body, {{"\n        ", "\n"}, {"T.int64", ""}}).substr(1);
}

TEST(Programs, ScriptAndJsonAgree) {
  EXPECT_EQ(DigestOf(DataFile("program.txt")), DigestOf(DataFile("program.json")));
  ExpectPrintsFaithfully(DataFile("program.json"));
}

// The script has its weight in metadata, which is JSON too.
TEST(Programs, MayComeFromTvm025) {
  EXPECT_EQ(DigestOf(DataFile("program_025.txt")), DigestOf(DataFile("program_025.json")));
  EXPECT_EQ(BodyOf(DataFile("program_025.txt")), BodyOf(DataFile("program_025.json")));
  EXPECT_THAT(BodyOf(DataFile("program_025.json")), HasSubstr("R.const([1.0, 2.0]"));
}

TEST(Programs, FlattenTheirParameters) {
  for (const std::string_view file : {"program.txt", "program.json"}) {
    Store store;
    std::vector<std::string> parameters;
    for (const Node parameter : MainOf(MustRead(store, DataFile(file))).parameters()) {
      parameters.emplace_back(NameOf(parameter));
    }
    EXPECT_THAT(parameters, ElementsAre("x", "s_0", "pair_0", "pair_1", "at", "by"));
  }
}

TEST(Programs, SpellingsShareADigest) {
  const std::string digest = DigestOf(
      Program("z = R.call_tir(cls.copy, (x,), out_ty=R.Tensor((4,), 'float32'))\nreturn z"));
  for (const std::string_view body : {
           "return R.call_tir(Module.copy, x, R.Tensor([4], dtype='float32', vdevice='llvm'))",
           "return R.call_tir(cls.copy, [x], out_sinfo=[R.Tensor(R.shape([4]), 'float32')])",
           "return R.call_dps_packed('copy', (x,), out_sinfo=R.Tensor((4,), 'float32'))",
           "return R.call_tir('copy', (x,), R.Tensor((4,), 'float32'))",
           "return R.call_tir(cls.copy, R.tuple(x), R.Tensor(x.struct_info.shape, x.dtype))",
           ("R.func_attr({'num_input': 1})\nwith R.dataflow():\n"
            "  z: R.Tensor(ndim=1) = R.call_tir(cls.copy, (x,), R.Tensor((4,), 'float32'))\n"
            "  a, (b, c) = z, (x, y)\n  R.output(a)\nreturn (y, a)[1]"),
           "unused = R.const(1)\nreturn cls.other(x)",
       }) {
    EXPECT_EQ(DigestOf(Program(body, R"(@R.function(private=True, pure=False)
def other(v: R.Tensor(("m",))) -> R.Tensor:
    m = T.int64()
    R.func_attr({"Primitive": True})
    return R.call_tir(Module.copy, v, R.Tensor((m,), "float32")))")),
              digest)
        << body;
  }
}

TEST(Programs, ScalarsGoBeforeOrAfterTheOutputs) {
  EXPECT_EQ(BodyOf(Program("return R.call_tir(cls.fill, (), R.Tensor((4,), 'float32'), "
                           "tir_vars=R.shape([n]))")),
            "lv = R.call_tir(Module.fill, (), out_ty=R.Tensor((4,), \"float32\"), "
            "tir_vars=(T.Cast(\"int32\", n),))\nreturn lv\n");
  EXPECT_EQ(BodyOf(Program("return R.call_tir_inplace(cls.fill, (x, 7), 0, R.Tensor((4,)))")),
            "x = R.call_tir_inplace(Module.fill, (x, 7), out_ty=R.Tensor((4,), \"float32\"), "
            "inplace_indices=[0])\nreturn x\n");
}

TEST(Programs, ReshapeInfersAndCopiesExtents) {
  const auto shape_of = [](std::string_view call) {
    const std::string body = BodyOf(Program(absl::StrCat("z = ", call, "\nreturn z")));
    const size_t start = body.rfind('[');
    return body.substr(start, body.rfind(']') + 1 - start);
  };
  EXPECT_EQ(shape_of("R.reshape(x, (2, -1))"), "[2, 2]");
  EXPECT_EQ(shape_of("R.reshape(y, (0, -1, 2))"), "[n, 3, 2]");
  EXPECT_EQ(shape_of("R.reshape(y, R.shape([-1, 3]))"), "[n * (2), 3]");
  EXPECT_EQ(shape_of("R.reshape(y, (4, -1))"), "[4, n * (3) // (2)]");
  EXPECT_EQ(shape_of("R.reshape(R.const([[], []]), R.shape_of(R.const([])))"), "[0]");
}

TEST(Programs, MatchCastBindsNewSymbolsAndChecksOldOnes) {
  EXPECT_EQ(BodyOf(Program("a, b = T.int64(), T.int64()\n"
                           "z = R.match_cast(y, R.Tensor((a, b)))\n"
                           "R.match_cast(x, R.Tensor((a + b,)))\nreturn a * b")),
            "_ = R.match_cast(R.shape([(4)]), R.Shape([n + (6)]))\nreturn n * (6)\n");
}

TEST(Programs, ReadSizesFromTensors) {
  const std::string body = BodyOf(Program("s = R.tensor_to_shape(t)\nreturn s"));
  EXPECT_THAT(body, HasSubstr("R.match_cast(R.tensor_to_shape(t), R.Shape([s_0, s_1]))"));
  EXPECT_EQ(BodyOf(Program("s = R.call_pure_packed('vm.builtin.tensor_to_shape', t, "
                           "sinfo_args=R.Shape(ndim=2))\nreturn s")),
            body);
  EXPECT_EQ(BodyOf(Program("last = t[n - 1]\nk: T.let = 3\nassert last == k, 'no'\nreturn last")),
            "last = t[n - (1)]\nk: T.let = (3)\nassert last == k, \"no\"\nreturn last\n");
}

TEST(Programs, AChoiceOfSizesBecomesArithmetic) {
  Store store;
  const Function main = MainOf(MustRead(
      store, Program("return T.Select(n < 3 or n == 7, n + 100, T.if_then_else(n >= 5, 1, 2))")));
  const Expr size = Yield(main.body()).value();
  for (const auto& [n, wanted] : {std::pair(2, 102), {3, 2}, {4, 2}, {5, 1}, {7, 107}, {8, 1}}) {
    EXPECT_EQ(ConstantInt(FoldToConstant(Substitute(size, main.symbols()[0], MakeInt(store, n)))),
              wanted);
  }
}

TEST(Programs, AKernelsExtentMayBeAChoice) {
  const std::string source = Program("return x", R"(@T.prim_func
def tail(p: T.int64, B: T.Buffer((T.if_then_else(p < 0, p + 8, p),))):
    for i in range(T.if_then_else(p < 0, p + 8, p)):
        B[i] = 0)");
  ExpectPrintsFaithfully(source);
  Store store;
  const Function tail = MustRead(store, source).functions().back();
  const Expr extent = Buffer(tail.parameters()[1]).shape()[0];
  EXPECT_EQ(For(tail.body()).extent(), extent);
  for (const auto& [p, wanted] : {std::pair(-3, 5), {0, 0}, {3, 3}}) {
    EXPECT_EQ(
        ConstantInt(FoldToConstant(Substitute(extent, tail.parameters()[0], MakeInt(store, p)))),
        wanted);
  }
}

TEST(Programs, AMacroMayCallKernels) {
  const std::string macro = R"(@R.macro
def copied(v):
    w = R.call_tir(Module.copy, v, R.Tensor((4,), 'float32'))
    Module.fill(w, 1)
    return w
)";
  EXPECT_EQ(
      DigestOf(macro + Program("return copied(x)")),
      DigestOf(Program(
          "w = R.call_tir(cls.copy, x, R.Tensor((4,), 'float32'))\ncls.fill(w, 1)\nreturn w")));
  EXPECT_THAT(RefusalOf("@R.macro\ndef m():\n while 1: pass\n" + Program("m()\nreturn x")),
              StartsWith("3:2: a macro in a graph function can only"));
}

TEST(Programs, UseTheCallersConstants) {
  Store store;
  const std::string source = Program(
      "for i in range(LAYERS):\n  if i != 1:\n"
      "    x = R.call_tir(cls.copy, x, R.Tensor((4,), 'float32'))\nreturn x");
  const Module module = ReadSource(store, source, {.constants = {{"LAYERS", "4"}}}).module;
  ASSERT_TRUE(module);
  EXPECT_EQ(Collect<KernelCall>(module).size(), 3);
}

TEST(Programs, MayCallALargeKernelThousandsOfTimes) {
  const std::string source = Program(
      Repeat("x = R.call_tir(cls.large, x, R.Tensor((4,), 'float32'))\n", 5000) + "return x",
      "@T.prim_func\ndef large(A: T.Buffer((4,)), B: T.Buffer((4,))):\n    B[0] = A[0]" +
          Repeat(" + A[1]", 2000));
  ExpectPrintsFaithfully(source);
}

TEST(Programs, EachCountsItsKernelsAgainstTheLimit) {
  std::string functions =
      "@T.prim_func\ndef large(A: T.Buffer((4,))):\n    A[0] = A[0]" + Repeat(" + A[1]", 5000);
  for (int i = 0; i < 1000; ++i) {
    absl::StrAppend(&functions, "\n@R.function\ndef f", i,
                    "(x: R.Tensor((4,), 'float32')): return cls.large(x)");
  }
  EXPECT_THAT(RefusalOf(Program("return x", functions)), HasSubstr("limit of 10000000 nodes"));
}

TEST(Programs, PrintFromTheirCanonicalFormsWithEachKernelOnce) {
  const std::string source =
      Program("cls.shared(x)\ncls.fill(x, 1)\nreturn R.const(1)", R"(@T.prim_func
def shared(A: T.Buffer((4,))):
    A[0] = 1
@R.function
def second(x: R.Tensor((4,), "float32")):
    return Module.fill(x, 2))");
  Store store;
  const v1::CanonicalModule canonical = Canonicalize(MustRead(store, source));
  const Module module = *LoadCanonicalModule(store, canonical.functions());
  EXPECT_EQ(Collect<Function>(module).size(), 4);
  EXPECT_EQ(DigestOf(PrintScript(module)), canonical.digest());
  EXPECT_EQ(DigestOf(WriteWire(module)), canonical.digest());
}

TEST(Programs, AMistakeInACalleeCitesTheCall) {
  const std::string source = Program("return cls.g(x)", R"(@R.function(private=True)
def g(v: R.Tensor):
    return R.reshape(v, (3,)))");
  EXPECT_THAT(RefusalOf(source), AllOf(StartsWith(absl::StrCat(kFirstLine + 3, ":")),
                                       HasSubstr("(in the function 'g', used on line 13)")));
}

struct Refusal {
  std::string_view body, message;
};

TEST(Programs, RefusalsNameTheCauseAndItsLine) {
  constexpr Refusal kRefusals[] = {
      {"z = R.add(x, x)", "R.add (relax.add) is not legalised: run relax.transform.LegalizeOps"},
      {"z = tvm.relax.op.nn.relu(x)", "R.nn.relu (relax.nn.relu) is not legalised"},
      {"z = x * 2", "R.multiply"},
      {"z = R.nn.conv2d(x, x, strides=[1, 1])", "R.nn.conv2d"},
      {"z = R.nn.batch_norm(x)", "DecomposeOpsForInference"},
      {"z = R.cumsum(x)", "DispatchSortScan"},
      {"z = R.ccl.allreduce(x)", "R.ccl.allreduce: it belongs to a program that TVM has"},
      {"z = R.vm.alloc_storage(x)", "virtual machine"},
      {"z = R.call_packed('vm.builtin.reshape', x)", "packed function 'vm.builtin.reshape'"},
      {"z = R.call_dps_packed('mine', x, out_ty=x)", "packed function 'mine'"},
      {"z = R.cal_tir(cls.copy, x)", "did you mean 'call_tir'"},
      {"if t: x = x", "R.If"},
      {"def inner(): return x", "closures"},
      {"z = R.reshape(cls.copy, (4,))", "closures"},
      {"z = metadata['ir.GenericConst'][0]", "show_meta=True"},
      {"z = cls.main(x, y, t)", "recursive: main -> main"},
      {"z = R.call_tir(cls.copy, (x, x), R.Tensor((4,), 'float32'))", "'copy' has 2 parameters"},
      {"z = R.call_tir(cls.copy, t, R.Tensor((2,), 'float32'))", "but 't' holds int32"},
      {"z = R.call_tir(cls.copy, y, R.Tensor((4,), 'float32'))", "but 'y' has rank 2"},
      {"z = R.call_tir(cls.copy, x, R.Tensor((5,), 'float32'))", "4 as dimension 0 of 'B', not 5"},
      {"z = R.call_tir(cls.copy, n, R.Tensor((4,), 'float32'))", "takes a tensor as 'A'"},
      {"z = R.call_tir(cls.copy, x, R.Tensor(ndim=1))", "with a shape and a dtype"},
      {"z = R.call_tir(cls.copy, x, R.Tensor(('q',), 'float32'))", "nothing gives 'q' a value"},
      {"z = R.call_tir(cls.main, x, R.Tensor((4,), 'float32'))", "is a graph function"},
      {"z = R.call_tir_inplace(cls.fill, (x, 0.5), 0, R.Tensor)", "scalar of int32 as 'k'"},
      {"z = R.call_tir_inplace(cls.fill, (x, 1), 1, R.Tensor)", "inplace_indices"},
      {"z = R.reshape(x, (3,))", "4 elements, so it cannot be reshaped to 3"},
      {"z = R.reshape(x, (-1, -1))", "only one extent"},
      {"z = R.match_cast(x, R.Tensor((5,)))", "must be 5, not 4"},
      {"z: R.Tensor((4,), 'int8') = x", "'z' must be int8, not float32"},
      {"z = R.tensor_to_shape(x)", "only a tensor of integers"},
      {"z = R.const([[1], [2, 3]])", "equally long"},
      {"z = R.const(256, 'uint8')", "does not fit uint8"},
      {"z = R.call_pure_packed('kiln.weight', 'ab', ty_args=R.Tensor((), 'bool'))", "SHA-256"},
      {"z = T.popcount(n)", "computes only with integer"},
      {"T.alloc_buffer((4,))", "must be in the body of a function"},
      {"return 0.5", "returns tensors, integers and tuples"},
  };
  for (const auto& [body, message] : kRefusals) {
    EXPECT_THAT(RefusalOf(Program(absl::StrCat(body, "\nreturn x"))),
                AllOf(StartsWith(absl::StrCat(kFirstLine, ":")), HasSubstr(message)))
        << body;
  }
}

TEST(Programs, RefuseParametersThatNoLaunchCouldPass) {
  const auto refusal = [](std::string_view parameters) {
    return RefusalOf(absl::StrCat("@R.function\ndef f(", parameters, "):\n  return ()"));
  };
  EXPECT_THAT(refusal("x: R.Object"), HasSubstr("'x' is an object"));
  EXPECT_THAT(refusal("x: R.Tensor"), HasSubstr("'x' needs a shape, or at least an ndim"));
  EXPECT_THAT(refusal("x: R.Tuple(R.Tensor((1,)))"), HasSubstr("'x_0' needs a dtype"));
  EXPECT_THAT(refusal("x: R.Tensor(('2 * n',), 'int8')"), HasSubstr("nothing gives 'n' a value"));
  EXPECT_EQ(refusal("x: R.Tensor(('2 * n',), 'int8'), p: R.Prim(value='n')"), "accepted");
  EXPECT_EQ(refusal("s: R.Shape(ndim=2), x: R.Tensor(s, 'int8')"), "accepted");
}

TEST(Programs, KernelsCannotUseThem) {
  EXPECT_THAT(RefusalOf(Program("return x", "@T.prim_func\ndef k():\n    Module.main()")),
              HasSubstr("a kernel cannot call the graph function 'main'"));
  EXPECT_THAT(RefusalOf(Kernel("R.reshape(A, (8,))")), HasSubstr("body of an @R.function"));
}

TEST(Programs, DoublingMeetsALimit) {
  std::string functions = "@R.function(private=True)\ndef f0(x: R.Tensor): return x";
  for (int i = 1; i < 60; ++i) {
    absl::StrAppend(&functions, "\n@R.function(private=True)\ndef f", i, "(x: R.Tensor):\n  '",
                    Repeat(" ", 3000), "'\n  return cls.f", i - 1, "(cls.f", i - 1, "(x))");
  }
  EXPECT_THAT(RefusalOf(Program("return cls.f59(x)", functions)), HasSubstr("exceeds the limit"));
  EXPECT_THAT(RefusalOf(Program(Repeat("x = (x,)\n", 40) + "return x")),
              HasSubstr("32 nested tuples"));
}

TEST(Programs, JsonRefusesByName) {
  const auto refusal = [](std::string_view from, std::string_view to) {
    return RefusalOf(absl::StrReplaceAll(DataFile("program.json"), {{from, to}}));
  };
  EXPECT_THAT(refusal("relax.reshape", "relax.nn.pad"),
              AllOf(HasSubstr("in function 'main', at 'flat'"), HasSubstr("R.nn.pad"),
                    HasSubstr("LegalizeOps")));
  EXPECT_THAT(refusal("ir.TupleGetItem", "relax.expr.If"), HasSubstr("R.If"));
  EXPECT_THAT(refusal("kiln.weight", "mine"), HasSubstr("packed function 'mine'"));
  EXPECT_THAT(refusal("P6G0", "AAAA"), HasSubstr("not a saved tensor"));
}

// What only a protobuf module can say.
TEST(Programs, TheVerifierKeepsThemApartFromKernels) {
  Store store;
  const Module module =
      MustRead(store, Program("z = R.call_tir(cls.copy, x, R.Tensor((4,), 'float32'))\nreturn z"));
  const Function main = MainOf(module);
  const KernelCall call = main.body().children()[0];
  const Stmt yield = main.body().children()[1];
  const Buffer x = main.parameters()[0];
  const Expr zero = MakeInt(store, 0), element = MakeLoad(x, {zero});
  const auto refusal = [&](const Nodes& statements) {
    return RefusalOf(WriteWire(WithBody(main, MakeSeq(store, statements))));
  };
  EXPECT_EQ(refusal({call, yield}), "accepted");
  EXPECT_THAT(refusal({call}), HasSubstr("must end with its only Yield"));
  EXPECT_THAT(refusal({call, yield, yield}), HasSubstr("must end with its only Yield"));
  EXPECT_THAT(refusal({yield}), HasSubstr("outside its scope"));
  EXPECT_THAT(refusal({call, MakeAssign(x, {zero}, element), yield}),
              HasSubstr("belongs in a kernel"));
  EXPECT_THAT(refusal({call, MakeLet(MakeVar(store, "v"), Convert(kIndexType, element)), yield}),
              HasSubstr("computes only with integer"));
  EXPECT_THAT(
      refusal({call.With({call.callee(), call.fields().results, {MakeStorage(x), MakeStorage(x)}}),
               yield}),
      HasSubstr("each of the call's results once"));
  EXPECT_THAT(refusal({call.With({main, call.fields().results, call.fields().args}), yield}),
              HasSubstr("is a program, not a kernel"));
}

}  // namespace
}  // namespace kiln
