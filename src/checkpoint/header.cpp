#include "checkpoint/header.hpp"

#include <algorithm>
#include <utility>

// A namespace of its own. A host that uses this library too, perhaps without exceptions, would
// otherwise lend the linker its copies of the inline functions.
#define nlohmann schuss_nlohmann
#include <nlohmann/json.hpp>

#include "runtime/storage.hpp"
#include "support/check.hpp"

namespace schuss::detail {
namespace {

using nlohmann::json;

constexpr const char* notes_key = "__metadata__";

template <class... Parts>
[[noreturn]] void fail_corrupt(const Parts&... parts) {
  fail("its header is corrupt: ", parts...);
}

/// Takes each note and array from the parser as it ends, and has the parser drop it. So no header,
/// however it is nested, builds a large tree.
class Collector {
 public:
  bool operator()(int depth, json::parse_event_t event, json& parsed) {
    using Event = json::parse_event_t;
    if (depth == 0) return true;
    if (event == Event::key && depth <= 2) {
      (depth == 1 ? entry_ : note_) = parsed.get_ref<const std::string&>();
      if (depth == 1) events_ = 0;
    } else if (depth == 1 && event != Event::object_start) {
      if (event != Event::object_end) fail_corrupt("\"", entry_, "\" is not an object");
      if (entry_ != notes_key) take_array(parsed);
      return false;
    } else if (depth == 2 && entry_ == notes_key) {
      if (event != Event::value || !parsed.is_string())
        fail_corrupt("\"", note_, "\" is not a string");
      add(header.notes, note_, parsed.get_ref<const std::string&>());
      return false;
    }
    if (entry_ != notes_key && ++events_ > 64) fail_corrupt("\"", entry_, "\" is too long");
    return true;
  }

  Header header;

 private:
  static void add(auto& entries, const std::string& name, const auto& entry) {
    if (!entries.emplace(name, entry).second) fail_corrupt("\"", name, "\" comes twice");
  }

  std::vector<std::uint64_t> counts(const json& list) const {
    if (!list.is_array() || !std::ranges::all_of(list, &json::is_number_unsigned))
      fail_corrupt("\"", entry_, "\" has a size that is no count");
    return {list.begin(), list.end()};
  }

  void take_array(const json& entry) {
    const std::vector<std::uint64_t> offsets = counts(entry.at("data_offsets"));
    if (offsets.size() != 2 || offsets[0] > offsets[1])
      fail_corrupt("\"", entry_, "\" has no range of bytes");
    add(header.arrays, entry_,
        StoredArray{entry.at("dtype").get_ref<const std::string&>(), counts(entry.at("shape")),
                    offsets[0], offsets[1]});
  }

  std::string entry_;
  std::string note_;
  int events_ = 0;
};

void check_coverage(const Header& header, std::uint64_t data_bytes) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  ranges.reserve(header.arrays.size());
  for (const auto& [name, array] : header.arrays) ranges.emplace_back(array.begin, array.end);
  std::ranges::sort(ranges);
  std::uint64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (std::exchange(covered, end) != begin) fail_corrupt("its arrays overlap or leave a gap");
  }
  if (covered != data_bytes) {
    fail(covered > data_bytes ? "it is truncated" : "it is too long", ": its header lists ",
         covered, " bytes of arrays, and ", data_bytes, " follow");
  }
}

}  // namespace

std::string encode_header(const Header& header) {
  json root = json::object();
  for (const auto& [name, text] : header.notes) root[notes_key][name] = text;
  for (const auto& [name, array] : header.arrays) {
    json& entry = root[name];
    entry["dtype"] = array.dtype;
    entry["shape"] = array.shape;
    entry["data_offsets"] = std::vector{array.begin, array.end};
  }
  std::string text;
  try {
    text = root.dump();
  } catch (const json::type_error& error) {
    fail("tensor names and the note must be UTF-8 to be saved: ", error.what());
  }
  text.resize(round_up(text.size(), 8), ' ');
  if (text.size() > max_header_bytes)
    fail("the names and the note take ", text.size(), " bytes; the most is ", max_header_bytes);
  return text;
}

Header decode_header(std::string_view text, std::uint64_t data_bytes) {
  Collector collector;
  try {
    if (!json::parse(text, std::ref(collector)).is_object()) fail_corrupt("it is not an object");
  } catch (const json::exception& error) {
    fail_corrupt(error.what());
  }
  check_coverage(collector.header, data_bytes);
  return std::move(collector.header);
}

}  // namespace schuss::detail
