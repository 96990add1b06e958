// A checkpoint on disk, through kills, full disks and other writers.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "checkpoints.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;
namespace fs = std::filesystem;

namespace {

template <class Body>
pid_t in_child(Body body) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child != 0) return child;
  alarm(60);  // A hang becomes a failure.
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int status_of(pid_t child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

}  // namespace

TEST_CASE("200 kills at random moments each resume to the bits of the unbroken run") {
  const Folder folder;
  const LinearSystem problem(103, 300);
  const auto fit = [&](const fs::path& checkpoint, std::int64_t every) {
    Floats theta(300);
    const Report report = minimize(problem, problem.count, theta, ScheduleFreeAdamW{},
                                   {.epochs = 3,
                                    .batch = 10,
                                    .schedule = schedule::warmup(20),
                                    .checkpoint = checkpoint,
                                    .checkpoint_steps = every});
    return bytes_of(theta) + bytes_of(report.losses);
  };
  const std::string unbroken = fit({}, 0);
  const auto start = std::chrono::steady_clock::now();
  REQUIRE(status_of(in_child([&] { return fit(folder / "run", 1) == unbroken; })) == 0);
  auto duration = std::chrono::steady_clock::now() - start;
  fs::remove(folder / "run");

  std::mt19937 engine(1);
  int kills = 0;
  int inside_a_save = 0;
  for (int tries = 0; kills < 200 && tries < 2000; ++tries) {
    const pid_t child = in_child([&] { return fit(folder / "run", 1) == unbroken; });
    std::this_thread::sleep_for(duration * (engine() % 1000) / 1000);
    kill(child, SIGKILL);
    const int status = status_of(child);
    REQUIRE((status == 0 || status == SIGKILL));
    kills += status == SIGKILL ? 1 : 0;
    // Follows the disk's speed, so that most kills land however slow the first run was.
    duration += status == SIGKILL ? duration / 100 : -duration / 8;
    inside_a_save += fs::exists(folder / "run.partial") ? 1 : 0;
    REQUIRE(fit(folder / "run", 0) == unbroken);
    CHECK(folder.file_count() == 1);
    fs::remove(folder / "run");
  }
  CHECK(kills == 200);
  CHECK(inside_a_save > 0);
}

TEST_CASE("a save that fails halfway leaves the last good file") {
  const Folder folder;
  Model model(Adam{}, Floats(100000, 1));
  model.optimizer.save(folder / "run");
  const std::string first = read_file(folder / "run");
  model.step(Floats(100000, 1));
  CHECK(status_of(in_child([&] {
          const rlimit room{first.size() / 2, first.size() / 2};
          if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &room) != 0)
            return false;
          try {
            model.optimizer.save(folder / "run");
          } catch (const FileError& error) {
            return error.code() == std::errc::file_too_large;
          }
          return false;
        })) == 0);
  CHECK(read_file(folder / "run") == first);
  CHECK(folder.file_count() == 1);
  model.optimizer.load(folder / "run");
  CHECK(model.optimizer.step_count("w") == 0);
}

TEST_CASE("a reader always finds a whole file while two writers save to it") {
  const Folder folder;
  const auto keep_saving = [&](float value) {
    const Model model(Adam{}, Floats(50000, value));
    for (int turn = 0; turn < 20; ++turn) model.optimizer.save(folder / "run");
  };
  keep_saving(1);
  const std::jthread ones(keep_saving, 1);
  const std::jthread twos(keep_saving, 2);
  Model reader(Adam{}, Floats(50000));
  for (int turn = 0; turn < 100; ++turn) {
    reader.optimizer.load(folder / "run");
    CHECK(deviation(reader.params.values()) == 0);
  }
}

TEST_CASE("a save follows links and keeps permissions, and replaces only regular files") {
  const Folder folder;
  Model model(SGD{}, Floats(3));
  fs::create_symlink("target", folder / "link");
  model.optimizer.save(folder / "link");
  constexpr fs::perms mine = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / "target", mine);
  model.optimizer.save(folder / "link", {.note = "second"});
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(fs::status(folder / "target").permissions() == mine);
  CHECK(model.optimizer.load(folder / "target") == "second");

  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  fs::create_directory(folder / "folder");
  for (const char* name : {"pipe", "folder"}) {
    CHECK_REFUSED(model.optimizer.save(folder / name), "it must be a regular file");
    CHECK_REFUSED(model.optimizer.load(folder / name), "it must be a regular file");
  }
  CHECK_REFUSED(model.optimizer.save(""), "it must name a file");
  CHECK_THROWS_WITH_AS(model.optimizer.save(folder / "absent/run"),
                       doctest::Contains("absent/run\": No such file"), FileError);
  CHECK_THROWS_WITH_AS(model.optimizer.load(folder / "absent"),
                       doctest::Contains("absent\": No such file"), FileError);
  CHECK(folder.file_count() == 4);
}
