#include "runtime/cpu_quota.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>

namespace schuss::detail {
namespace {

constexpr std::int64_t unlimited = std::numeric_limits<int>::max();

std::int64_t quota_in(const std::string& folder) {
  // No limit is "max" in v2, which fails to read, and -1 in v1.
  std::int64_t quota = 0;
  std::int64_t period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : unlimited;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  std::int64_t tightest = unlimited;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "id:controllers:path". In v2 there are no controllers.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool v1_cpu = ("," + controllers + ",").contains(",cpu,");
    if (!v1_cpu && !controllers.empty()) continue;
    const std::string mount = root + (v1_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    // A container may see its own group at the mount's top, under a path from the host.
    tightest = std::min(tightest, quota_in(mount));
    for (; path.starts_with('/'); path.erase(path.rfind('/'))) {
      tightest = std::min(tightest, quota_in(mount + path));
    }
  }
  if (tightest == unlimited) return std::nullopt;
  return static_cast<int>(tightest);
}

}  // namespace schuss::detail
