// libFuzzer's entry, for `./run fuzz`. A load must refuse a file and change nothing, or take it and
// leave something that can be stepped and saved.
#include <cstdlib>

#include "checkpoints.hpp"

namespace {

void load_optimizer(const std::string& file) {
  test::Assortment target;
  static const std::string untouched = target.file();
  try {
    test::load(target.optimizer, file, {.scaler = &target.scaler});
  } catch (const schuss::Error&) {
    if (target.file() != untouched) std::abort();
    return;
  }
  test::load(target.optimizer, target.file());
  target.optimizer.step({.scaler = &target.scaler});
}

void resume_fit(const std::string& file) {
  static const test::Folder folder;
  test::write_file(folder / "run", file);
  try {
    test::SparseFit().run(folder / "run", 30);
  } catch (const schuss::Error&) {
    if (test::read_file(folder / "run") != file) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  std::string file(data, size);
  // Mends the header's length and the checksum, or few mutations would get past them.
  if (const std::size_t last = file.rfind("]}}");
      last != std::string::npos && last >= 8 && size % 16 != 1) {
    const std::uint64_t header = std::min(file.find_first_not_of(' ', last + 3), size) - 8;
    std::memcpy(file.data(), &header, 8);
  }
  file = test::with_checksum(file);
  (file.contains("run/") ? resume_fit : load_optimizer)(file);
  return 0;
}
