#include "checkpoint/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "support/check.hpp"

namespace schuss::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(const char* action, const fs::path& path, int error) {
  throw FileError(text_of("cannot ", action, " \"", path.native(), "\""),
                  {error, std::generic_category()});
}

/// Calls again for as long as a signal interrupts.
auto uninterrupted(auto call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

void check_name(const fs::path& path) {
  if (!path.has_filename() || path.native().contains('\0'))
    fail("the path is \"", path.c_str(), "\"; it must name a file");
}

void check_regular(const fs::path& path, const struct stat& status) {
  if (!S_ISREG(status.st_mode))
    fail("the path is \"", path.native(), "\"; it must be a regular file");
}

/// Where a write to `path` would end up, even through a link whose target does not exist yet.
fs::path behind_links(fs::path path) {
  std::error_code not_a_link;
  for (int hops = 0; hops < 40; ++hops) {
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  fail_to("save", path, ELOOP);
}

}  // namespace

void Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

InputFile::InputFile(const fs::path& path) : path_(path) {
  check_name(path);
  // Without O_NONBLOCK, a pipe would hang here before it could be refused.
  file_.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file_.get() < 0 || fstat(file_.get(), &status) != 0) fail_to("read", path_, errno);
  check_regular(path, status);
  size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return pread(file_.get(), into.data(), into.size(), static_cast<off_t>(offset)); });
    if (count <= 0) fail_to("read", path_, count == 0 ? EIO : errno);
    offset += static_cast<std::uint64_t>(count);
    into = into.subspan(static_cast<std::size_t>(count));
  }
}

AtomicFile::AtomicFile(const fs::path& path) {
  check_name(path);
  path_ = behind_links(path);
  partial_ = path_.native() + ".partial";
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (replaces) check_regular(path, old);
  open_partial();
  // Some file systems have no permissions, and that must not cost the checkpoint.
  if (replaces) static_cast<void>(fchmod(file_.get(), (old.st_mode & 0777) | S_IWUSR));
}

void AtomicFile::open_partial() {
  // While this waited for the lock, the file may have been renamed to the good checkpoint.
  struct stat locked{};
  struct stat named{};
  do {
    file_.reset(
        open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
    if (file_.get() < 0 || fstat(file_.get(), &locked) != 0) fail_to_save();
    // Cluster file systems may have no locks. One writer needs none.
    uninterrupted([&] { return flock(file_.get(), LOCK_EX); });
  } while (lstat(partial_.c_str(), &named) != 0 || named.st_ino != locked.st_ino);
  if (ftruncate(file_.get(), 0) != 0) fail_to_save();
}

AtomicFile::~AtomicFile() {
  if (!renamed_) unlink(partial_.c_str());
  // A child that was forked meanwhile shares the lock, so closing would not release it.
  flock(file_.get(), LOCK_UN);
}

void AtomicFile::fail_to_save() const { fail_to("save", path_, errno); }

void AtomicFile::write(std::span<const std::byte> bytes) {
  written_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t count =
        uninterrupted([&] { return ::write(file_.get(), bytes.data(), bytes.size()); });
    if (count < 0) fail_to_save();
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
#ifdef SYNC_FILE_RANGE_WRITE
  // Only a hint, so that the disk works while the rest is copied and hashed.
  if (written_ - sent_to_disk_ >= 8 << 20) {
    const auto from = static_cast<off_t>(std::exchange(sent_to_disk_, written_));
    sync_file_range(file_.get(), from, 0, SYNC_FILE_RANGE_WRITE);
  }
#endif
}

void AtomicFile::commit() {
  const fs::path folder = path_.parent_path() / ".";
  if (uninterrupted([&] { return fsync(file_.get()); }) != 0) fail_to_save();
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) fail_to_save();
  renamed_ = true;
  // The new name is durable only once its folder is. EINVAL means that it needs no such call.
  const Descriptor entries(open(folder.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
  if (entries.get() < 0 || (fsync(entries.get()) != 0 && errno != EINVAL)) fail_to_save();
}

}  // namespace schuss::detail
