// Views, pointers and matches: the right values, and faults that name the right place.
#include <gmock/gmock.h>

#include "core/signature.h"
#include "tests/core/harness.h"

namespace kiln::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr char kGrid[] = "A: T.Buffer((2, 3), 'int32')";

TEST(Views, SeeStoresThroughOneAnotherInOrder) {
  EXPECT_THAT(FirstTensorAfter(
                  Script(kGrid, R"(ahead = T.decl_buffer((5,), "int32", data=A.data, elem_offset=1)
flat = A.view(6)
for i in range(5):
  ahead[i] = flat[i] + 10)")),
              ElementsAre(0, 10, 20, 30, 40, 50));
}

TEST(Views, OfAnotherWidthAreLittleEndianAtAnyAlignment) {
  EXPECT_THAT(FirstTensorAfter(Script(kGrid, R"(bytes = T.decl_buffer((24,), "uint8", data=A.data)
askew = T.decl_buffer((1,), "uint16", data=T.ptr_byte_offset(A.data, 3, "uint16"))
floats = T.decl_buffer((6,), "float32", data=A.data)
askew[0] = 0x0701
bytes[9] = bytes[4]
floats[5] = 1.0)")),
              ElementsAre(1 << 24, 7, 0x702, 3, 4, 0x3F800000));
}

TEST(Views, MayHaveAnotherAlignmentInEachLane) {
  EXPECT_THAT(FirstTensorAfter(Script(kGrid, R"(bytes = T.alloc_buffer((4,), "uint8")
bytes[0:4] = T.ramp(1, 1, 4)
for i in T.vectorized(3):
  pair = T.decl_buffer((1,), "uint16", data=T.ptr_byte_offset(bytes.data, A[0, i], "uint16"))
  A[1, i] = pair[0])")),
              ElementsAre(0, 1, 2, 0x201, 0x302, 0x403));
}

TEST(Views, OfRawStorageGiveItTheirType) {
  const Kernel kernel(Script("A: T.Buffer((64,))", R"(raw = T.alloc_buffer((256,), "uint8")
work = T.decl_buffer((64,), "float32", data=raw.data)
for i in range(64):
  work[i] = A[63 - i]
for i in range(64):
  A[i] = work[i])"));
  EXPECT_TRUE(kernel.AgreesEverywhere());
  EXPECT_THAT(kernel.Lowered({HostTarget()}), testing::Not(HasSubstr("uint8")));
}

TEST(Pointers, AreChosenWhereTheyAreBound) {
  EXPECT_THAT(FirstTensorAfter(Script(kGrid, R"(other = T.alloc_buffer((1,), "int32")
other[0] = 50
for i in range(2):
  chosen = T.decl_buffer((1,), "int32", data=T.if_then_else(A[0, 0] == 0, other.data, A.ptr_to([1, A[0, 0]])))
  A[0, 0] = 2
  chosen[0] += 100
A[0, 1] = other[0])")),
              ElementsAre(2, 150, 2, 3, 4, 105));
}

TEST(Matches, DefineSymbolsThroughOneAnother) {
  EXPECT_THAT(FirstTensorAfter(Script(kGrid, R"(with T.sblock("outer"):
  right = T.match_buffer(A[0:2, 1:3], (2, 2), "int32", offset_factor=1)
  with T.sblock("inner"):
    height = T.int32()
    pitch = T.int32()
    start = T.int32()
    column = T.match_buffer(right[0:2, 1:2], (height, 1), "int32", strides=(pitch, 1), elem_offset=start)
    column[1, 0] = height * 100 + pitch * 10 + start)")),
              ElementsAre(0, 1, 2, 3, 4, 232));
}

TEST(Matches, KeepTheRegionThatTheyStartedWith) {
  EXPECT_THAT(FirstTensorAfter(Script(kGrid, R"(with T.sblock("row"):
  row = T.match_buffer(A[A[0, 1], 0:3], (3,), "int32")
  first = T.decl_buffer((1,), "int32", data=row.data)
  A[0, 1] = 0
  row[2] = -first[0])")),
              ElementsAre(0, 0, 2, 3, 4, -3));
}

void ExpectFault(const char* body, int line, int64_t index, int64_t extent) {
  SCOPED_TRACE(body);
  Kernel kernel(Script(kGrid, body));
  Fill(kernel.input(0), {0, 1, 2, 3, 4, 5});
  ExpectOutOfBounds(kernel.Interpret(), line, index, extent);
  ExpectOutOfBounds(kernel.RunCompiled({HostTarget()}), line, index, extent);
}

TEST(Faults, AnIndexFromDataIsCheckedAgainstTheAliasAndItsStorage) {
  ExpectFault("V = T.decl_buffer((2,), 'int32', data=A.data)\nV[A[1, 0]] = 0", 5, 3, 2);
  ExpectFault("V = T.decl_buffer((9,), 'int32', data=A.data)\nV[A[1, 2] + 1] = 0", 5, 6, 6);
  ExpectFault("V = T.decl_buffer((4,), 'int32', data=A.ptr_to([1, A[0, 1]]))\nV[2] = 0", 5, 6, 6);
  ExpectFault(
      "with T.sblock('b'):\n  M = T.match_buffer(A[A[0, 2], 0:3], (3,), 'int32')\n  M[0] = 0", 6, 2,
      2);
  ExpectFault(
      "V = T.decl_buffer((1,), 'int32', data=T.ptr_byte_offset(A.data, -A[0, 2]))\nV[0] = 0", 5, -1,
      5);
  ExpectFault("T.atomic_add(A.ptr_to([A[1, 0], 0]), 1)", 4, 9, 6);
}

TEST(Signatures, SeeStoresThroughAliasesAndCallees) {
  const Kernel kernel(
      Script("A: T.Buffer((4,)), B: T.Buffer((4,)), C: T.Buffer((4,)), D: T.Buffer((4,))",
             "copy(A, B.data)\nT.atomic_add(D.data, C[0])") +
      R"(
@T.prim_func(private=True)
def copy(Source: T.Buffer((4,)), Target: T.Buffer((4,))):
  Target[0] = Source[0]
)");
  std::vector<bool> written;
  const v1::Signature signature = SignatureOf(kernel.function());
  for (const v1::Slot& slot : signature.parameters()) written.push_back(slot.tensor().written());
  EXPECT_THAT(written, ElementsAre(false, true, false, true));
}

TEST(Entries, TakeAPointerAsATensorOfAnyLength) {
  Kernel kernel(
      Script("p: T.handle('int32')", "V = T.decl_buffer((9,), 'int32', data=p)\nV[V[0]] = 7"),
      {{"length", 3}});
  Fill(kernel.input(0), {2});
  EXPECT_THAT(Numbers(kernel.RunCompiled({HostTarget()}).tensors[0]), ElementsAre(2, 2, 7));
  Fill(kernel.input(0), {3});
  ExpectOutOfBounds(kernel.RunCompiled({HostTarget()}), 5, 3, 3);
}

}  // namespace
}  // namespace kiln::test
