// The embedding table of docs/performance.md: checkpoints against plain file calls, the C API
// against C++, and the update against ggml's. Usage: schuss_hosting FOLDER, to write files in.
#include <fcntl.h>
#include <schuss/schuss.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <format>
#include <functional>
#include <print>

#include "../examples/ggml_host.hpp"
#include "runtime/storage.hpp"
#include "workload.hpp"

namespace {

using bench::require;
using Work = std::function<void()>;

std::string in_words(double seconds) {
  const bool small = seconds < 1e-3;
  return std::format("{:.4g} {}", seconds * (small ? 1e6 : 1e3), small ? "µs" : "ms");
}

/// Runs the two in turn, and prints their median times and the median of the pairs' ratios.
void race(const std::string& label, std::int64_t repeats, int rounds, const Work& ours,
          const Work& other) {
  std::vector<double> our_times, other_times, ratios;
  for (int round = -1; round < rounds; ++round) {
    const double own = bench::seconds_each(repeats, ours);
    const double others = bench::seconds_each(repeats, other);
    if (round < 0) continue;
    our_times.push_back(own);
    other_times.push_back(others);
    ratios.push_back(others / own);
  }
  std::println("| {} | {} | {} | {:.2f}x |", label, in_words(bench::median(our_times)),
               in_words(bench::median(other_times)), bench::median(ratios));
}

/// Calls transfer(file, data, size) until all of `bytes` has gone through. With `in_place`, every
/// piece goes through the same memory, which stays in the cache.
void transfer_all(int file, std::span<char> bytes, auto transfer, bool in_place = false) {
  constexpr std::size_t piece = 256 << 10;
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        transfer(file, &bytes[in_place ? 0 : done], std::min(piece, bytes.size() - done));
    require(count > 0);
    done += static_cast<std::size_t>(count);
  }
}

void checkpoints(const std::filesystem::path& folder, std::size_t size, std::size_t tensors) {
  const std::filesystem::path ours = folder / "bench.safetensors";
  const std::filesystem::path plain = folder / "bench.plain";
  bench::Workload workload("AdamW", std::vector(tensors, size));
  workload.optimizer().save(ours);
  const std::size_t file_size = std::filesystem::file_size(ours);
  // Aligned and in huge pages, as the optimizer's state is.
  const schuss::detail::ZeroedBytes room(file_size);
  const std::span bytes(reinterpret_cast<char*>(room.data()), file_size);
  std::ranges::fill(bytes, 1);
  const std::string what = std::to_string(bytes.size() >> 20) + " MB, " + std::to_string(tensors) +
                           " x " + std::to_string(size);

  race(
      "save " + what + ", against a write and fsync", 1, 7,
      [&] { workload.optimizer().save(ours); },
      [&] {
        const int file = creat(plain.c_str(), 0666);
        transfer_all(file, bytes, write);
        require(fsync(file) == 0 && close(file) == 0);
      });
  race(
      "load it, against two reads", 1, 7, [&] { workload.optimizer().load(ours); },
      [&] {
        for (int pass = 0; pass < 2; ++pass) {
          const int file = open(ours.c_str(), O_RDONLY);
          transfer_all(file, bytes, read, pass == 0);
          require(close(file) == 0);
        }
      });
  std::filesystem::remove(ours);
  std::filesystem::remove(plain);
}

void c_calls(std::size_t size) {
  std::vector<float> p(size, 1), g(size, 1), m(size), v(size);
  const auto array = [&](std::vector<float>& values) {
    return schuss_array{values.data(), size, SCHUSS_F32};
  };
  schuss_rule* rule = nullptr;
  schuss_optimizer* handle = nullptr;
  require(schuss_rule_parse("Adam", &rule) == SCHUSS_OK &&
          schuss_optimizer_create(rule, nullptr, &handle) == SCHUSS_OK &&
          schuss_optimizer_add(handle, "w", array(p), array(g), nullptr, nullptr) == SCHUSS_OK);
  schuss::Optimizer optimizer(schuss::Adam{});
  optimizer.add("w", p, g);
  const auto repeats = static_cast<std::int64_t>(4000000 / (size + 200));
  const std::string what = " of " + std::to_string(size) + " parameters from C, against C++";

  race(
      "a step" + what, repeats, 101, [&] { schuss_optimizer_step(handle, nullptr, nullptr); },
      [&] { optimizer.step(); });
  schuss_arrays arrays{};
  arrays.struct_size = sizeof arrays;
  arrays.params = array(p);
  arrays.grads = array(g);
  arrays.state[0] = array(m);
  arrays.state[1] = array(v);
  race(
      "`update`" + what, repeats, 101, [&] { schuss_update(rule, 9, &arrays, nullptr, nullptr); },
      [&] { schuss::update(schuss::Adam{}, 9, {p, g, {m, v}}); });
  schuss_optimizer_destroy(handle);
  schuss_rule_destroy(rule);
}

void against_ggml(std::int64_t columns, std::int64_t rows) {
  const std::int64_t size = columns * rows;
  const ggml_context_ptr context(
      ggml_init({static_cast<std::size_t>(16 * size + (1 << 20)), nullptr, false}));
  std::minstd_rand engine(1);
  const example::Parameter parameter{
      example::random_matrix(context.get(), columns, rows, 0.1F, engine),
      example::random_matrix(context.get(), columns, rows, 0.01F, engine)};
  ggml_set_param(parameter.weights);
  example::GgmlAdamW peer(context.get(), {&parameter, 1}, {});
  schuss::Optimizer optimizer(schuss::AdamW{}, {.threads = example::ggml_threads});
  optimizer.add("w", example::floats_of(parameter.weights), example::floats_of(parameter.grad));
  race(
      "AdamW on " + std::to_string(size >> 10) + "K, against ggml's", 1 + (8 << 20) / size, 15,
      [&] { optimizer.step(); }, [&] { peer.step(); });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : ".";
  std::println("| work | schuss | the other | as fast |\n| --- | --- | --- | --- |");
  checkpoints(folder, 64 << 20, 1);
  checkpoints(folder, 100003, 300);
  checkpoints(folder, 1024, 1000);
  for (const std::size_t size : {16U, 1024U}) c_calls(size);
  for (const std::int64_t rows : {32, 1024, 65536}) against_ggml(1024, rows);
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return EXIT_FAILURE;
}
