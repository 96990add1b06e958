// What the checkpoint tests and the fuzzer share: the runs behind the stored files, and forgery.
#pragma once

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "problems.hpp"

namespace test {

/// A new folder, which is removed with all in it.
class Folder {
 public:
  Folder() { std::filesystem::create_directories(path_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::ptrdiff_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

 private:
  static inline std::atomic<int> count_{0};
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() /
      ("schuss_" + std::to_string(getpid()) + "_" + std::to_string(count_++));
};

inline std::string read_file(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

inline void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::string saved(const schuss::Optimizer& optimizer,
                         const schuss::SaveOptions& options = {}) {
  const std::vector<std::byte> buffer = optimizer.save_to_buffer(options);
  return {reinterpret_cast<const char*>(buffer.data()), buffer.size()};
}

inline std::string load(schuss::Optimizer& optimizer, const std::string& file,
                        const schuss::LoadOptions& options = {}) {
  return optimizer.load_from_buffer(std::as_bytes(std::span(file)), options);
}

/// Puts the right checksum in the last 8 bytes, as docs/checkpoints.md defines it.
inline std::string with_checksum(std::string file) {
  constexpr std::size_t block = 262144;
  if (file.size() < 8) return file;
  const std::size_t end = file.size() - 8;
  std::vector<std::uint64_t> hashes;
  for (std::size_t at = 0; at < end; at += block)
    hashes.push_back(XXH3_64bits(&file[at], std::min(block, end - at)));
  const std::uint64_t checksum = XXH3_64bits(hashes.data(), 8 * hashes.size());
  std::memcpy(&file[end], &checksum, 8);
  return file;
}

/// A file with one piece of its header replaced, and otherwise sound.
inline std::string forged(std::string file, const std::string& from, const std::string& to) {
  std::uint64_t header = 0;
  std::memcpy(&header, file.data(), 8);
  header += to.size() - from.size();
  std::memcpy(file.data(), &header, 8);
  return with_checksum(file.replace(file.find(from), from.size(), to));
}

/// A model with an entry of every kind. fixtures/optimizer_v1.safetensors is this after `train`.
struct Assortment {
  Assortment() {
    using namespace schuss;
    optimizer.add_group(ScheduleFreeAdamW{});
    optimizer.add_group(RowWiseAdagrad{});
    optimizer.add("compact", compact, compact_grads,
                  {.state = StateFormat::q8, .average_decay = 0.5});
    optimizer.add("ahead", ahead, ahead_grads, {.state = StateFormat::bf16, .group = 1});
    optimizer.add("table", table, table_grads, {.group = 2, .row_size = 2});
  }

  void train() {
    optimizer.set_rule(schuss::NAdam{.lr = 0.1, .beta1 = 0.8});
    optimizer.set_lr_factor(0.5);
    for (int step = 0; step < 3; ++step) optimizer.step({.scaler = &scaler});
    optimizer.eval();
  }
  std::string file() const { return saved(optimizer, {.scaler = &scaler, .note = "epoch 3"}); }

  std::vector<schuss::bf16> compact = random_values<schuss::bf16>(130, 1);
  std::vector<schuss::bf16> compact_grads = random_values<schuss::bf16>(130, 2);
  std::vector<schuss::fp16> ahead = random_values<schuss::fp16>(3, 3);
  std::vector<float> ahead_grads = random_values(3, 4);
  std::vector<double> table = random_values<double>(6, 5);
  std::vector<double> table_grads = random_values<double>(6, 6);
  schuss::LossScaler scaler{{.initial = 1, .interval = 2}};
  schuss::Optimizer optimizer{schuss::NAdam{}};
};

/// A fit with every kind of state. fixtures/minimize_v1.safetensors is this after 25 steps.
struct SparseFit {
  schuss::Report run(const std::filesystem::path& checkpoint, std::int64_t max_steps) {
    return minimize(model, theta, schuss::Adagrad{.lr = 0.5},
                    {.epochs = 4,
                     .batch = 10,
                     .schedule = schuss::schedule::cosine(50),
                     .plateau = schuss::PlateauOptions{.patience = 0, .threshold = 0.5},
                     .max_steps = max_steps,
                     .validation = [&] { return model.loss(theta); },
                     .checkpoint = checkpoint});
  }

  DataSet data{103, 6, 3, [](std::size_t) { return 0.2F; }};
  schuss::LinearModel model = data.model(schuss::LinearModel::Link::softmax, true, {.l2 = 0.01});
  std::vector<float> theta = std::vector<float>(model.parameter_count());
};

}  // namespace test
