// Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), as Debian's dataset-fashion-mnist has it.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace fashion_mnist {

inline constexpr std::size_t pixels = 784;
inline constexpr std::size_t classes = 10;

struct Images {
  /// One row for each image, from 0 to 1.
  std::vector<float> x;
  std::vector<std::int32_t> labels;
};

struct DataSet {
  Images train;
  Images test;
};

/// FASHION_MNIST names another folder with the four .gz files.
inline std::filesystem::path folder() {
  const char* set = std::getenv("FASHION_MNIST");  // NOLINT(concurrency-mt-unsafe): only read
  return set != nullptr ? set : "/usr/share/datasets/fashion-mnist";
}

/// The `size` bytes that follow the header of an IDX file.
inline std::vector<std::uint8_t> read_idx(const std::string& name, std::size_t header,
                                          std::size_t size) {
  const std::filesystem::path path = folder() / name;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::vector<std::uint8_t> bytes(size);
  if (!file || gzseek(file.get(), static_cast<z_off_t>(header), SEEK_SET) < 0 ||
      gzfread(bytes.data(), 1, size, file.get()) != size) {
    throw std::runtime_error(path.string() + " is missing, short or damaged");
  }
  return bytes;
}

inline Images read_images(const std::string& part, std::size_t count) {
  Images images;
  images.x.reserve(count * pixels);
  for (const std::uint8_t pixel : read_idx(part + "-images-idx3-ubyte.gz", 16, count * pixels)) {
    images.x.push_back(static_cast<float>(pixel) / 255);
  }
  for (const std::uint8_t label : read_idx(part + "-labels-idx1-ubyte.gz", 8, count)) {
    if (label >= classes) throw std::runtime_error("the " + part + " labels are damaged");
    images.labels.push_back(label);
  }
  return images;
}

/// The percentage of `labels` that are right.
inline double accuracy(const std::vector<std::int32_t>& labels, const Images& images) {
  const double right = std::inner_product(labels.begin(), labels.end(), images.labels.begin(), 0.0,
                                          std::plus(), std::equal_to());
  return 100 * right / static_cast<double>(labels.size());
}

/// Nothing if the data set is not installed.
inline std::optional<DataSet> load() {
  if (!std::filesystem::exists(folder() / "train-images-idx3-ubyte.gz")) return std::nullopt;
  return DataSet{read_images("train", 60000), read_images("t10k", 10000)};
}

}  // namespace fashion_mnist
