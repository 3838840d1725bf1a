#include "core/formats/protobuf/wire.h"
#include "core/formats/source.h"
#include "tests/fuzz/fuzzer.h"

namespace kiln {

bool MutateSource(std::string& source, Random& random) {
  // The seeds are scripts, so that none has to be written again when the wire form changes.
  if (!source.starts_with("\x89KILN") || source.size() < kMagicSize) {
    Store store;
    const Module module = ReadSource(store, source).module;
    if (module) source = WriteWire(module);
    return static_cast<bool>(module);
  }
  if (random() % 4 == 0) return false;
  // The last byte of the magic number tells a draft from a module.
  if (random() % 16 == 0) source[kMagicSize - 1] ^= 1;
  ChangeField(source, random);
  return true;
}

}  // namespace kiln
