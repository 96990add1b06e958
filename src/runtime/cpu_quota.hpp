#pragma once

#include <optional>
#include <string>

namespace schuss::detail {

/// The CPUs' worth of time, rounded up, that this process's control group and its ancestors
/// allow, in cgroup v1 or v2. `root` stands for "/".
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace schuss::detail
