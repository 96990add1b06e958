#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "runtime/cpu_quota.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

/// The quota on a machine with these files, or 0 for none.
int quota_with(const std::map<std::string, std::string>& files) {
  const auto root =
      std::filesystem::temp_directory_path() / ("schuss_test_" + std::to_string(getpid()));
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }
  const int quota = detail::cpu_quota(root).value_or(0);
  std::filesystem::remove_all(root);
  return quota;
}

}  // namespace

TEST_CASE("the container's quota is found") {
  const std::string groups = "proc/self/cgroup";
  CHECK(quota_with({}) == 0);
  CHECK(quota_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "200000 100000"}}) == 2);
  CHECK(quota_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "50000 100000"}}) == 1);
  CHECK(quota_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}) == 0);
  CHECK(quota_with({{groups, "0::/pod/job"},
                    {"sys/fs/cgroup/pod/cpu.max", "250000 100000"},
                    {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000"}}) == 3);
  for (const auto& [quota, cpus] : {std::pair("400000", 4), std::pair("-1", 0)}) {
    CHECK(quota_with({{groups, "5:cpuset:/\n4:cpu,cpuacct:/docker/abc"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}) == cpus);
  }
}

TEST_CASE("targets can be listed and forced") {
  const std::string_view before = active_target();
  CHECK(supported_targets().front() == "portable");
  for (const std::string_view target : supported_targets()) {
    set_target(target);
    CHECK(active_target() == target);
  }
  set_target(before);
  CHECK_REFUSED(set_target("sse9"), "the target is \"sse9\"; this CPU runs portable");
  CHECK(active_target() == before);
}
