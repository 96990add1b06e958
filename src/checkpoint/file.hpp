// Files, through POSIX. Every failure is a FileError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace schuss::detail {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  int get() const { return number_; }
  void reset(int number);

 private:
  int number_;
};

/// Stays the same file even if another takes its name.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::uint64_t size() const { return size_; }
  /// May be called from several threads at once.
  void read(std::uint64_t offset, std::span<std::byte> into) const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Is written beside `path`, as "<path>.partial", and takes its place only when whole and on disk.
/// The name is fixed so that killed processes leave one such file at most.
class AtomicFile {
 public:
  /// Waits for any other that is writing to the same path.
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  void open_partial();
  [[noreturn]] void fail_to_save() const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  Descriptor file_;
  std::uint64_t written_ = 0;
  std::uint64_t sent_to_disk_ = 0;
  bool renamed_ = false;
};

}  // namespace schuss::detail
