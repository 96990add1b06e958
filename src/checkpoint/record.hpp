// What a checkpoint holds is listed once, by a function that serves both saving and loading.
//
// A load changes nothing until the whole list has been matched against the file. Then the arrays
// are read straight into their places, and the rest is assigned.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "checkpoint/archive.hpp"
#include "schuss/array.hpp"
#include "support/check.hpp"

namespace schuss::detail {

class Record {
 public:
  using Describe = std::function<void(Record&)>;

  static void save(const std::filesystem::path& path, const Describe& describe);
  static std::vector<std::byte> save(const Describe& describe);
  static void load(const std::filesystem::path& path, const Threads& threads,
                   const Describe& describe);
  static void load(std::span<const std::byte> buffer, const Threads& threads,
                   const Describe& describe);

  static void write(const Describe& describe, const Sink& sink, const Collect& collect = {});
  /// What a save would hold but for the arrays' values, a line for each entry.
  static std::string outline(const Describe& describe);

  bool loading() const { return loading_; }
  /// When saving, that is `when_saving`.
  bool has(const std::string& key, bool when_saving) const;

  /// Saves `current` and returns it, or returns what was saved.
  std::string text(const std::string& key, std::string current);

  /// The same for a number, which a load also assigns. A limit of infinity admits NaN.
  template <class T>
  T number(const std::string& key, T& member, std::type_identity_t<T> least = bottom<T>,
           std::type_identity_t<T> most = top<T>) {
    const T value = read_number<T>(key, text(key, text_of(member)));
    if (!loading_) return member;
    if ((least != bottom<T> && !(value >= least)) || (most != top<T> && !(value <= most)))
      fail("\"", key, "\" is ", value, "; it must be from ", least, " to ", most);
    then([&member, value] { member = value; });
    return value;
  }

  bool flag(const std::string& key, bool current) { return text(key, current ? "1" : "0") == "1"; }

  /// A load refuses any other value.
  void fixed(const std::string& key, const std::string& value);
  void fixed(const std::string& key, double value) { fixed(key, text_of(value)); }

  /// A load refuses any other format or size. `memory` must last until the load has ended.
  void array(const std::string& key, const ArrayView& memory) {
    array(key, memory, {0, memory.size(), 1});
  }
  /// `memory` is the items from `first` on, of an array that has `count`.
  struct Window {
    std::size_t first;
    std::size_t count;
    std::size_t columns;
  };
  void array(const std::string& key, const ArrayView& memory, const Window& window);
  /// For an array whose length is not known before.
  void list(const std::string& key, std::vector<double>& member);

  /// Lets a load ignore the entries whose keys begin like this. It refuses any other that is left.
  void pass_over(const std::string& prefix);

  /// Is told which file it is once all of it has matched, and may still refuse it. For processes
  /// that must load the same file or none.
  void before_changing(std::function<void(const std::string& file)> check) {
    last_check_ = std::move(check);
  }

  /// Runs when a load has read its arrays, in the order given. It must not throw.
  void then(std::function<void()> assign);

  /// Memory for a load to fill, which lasts until that has ended.
  template <class T>
  T& staged(T value) {
    const auto owned = std::make_shared<T>(std::move(value));
    staged_.push_back(owned);
    return *owned;
  }

 private:
  template <class T>
  static constexpr T top = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                                                : std::numeric_limits<T>::max();
  template <class T>
  static constexpr T bottom =
      std::numeric_limits<T>::has_infinity ? -top<T> : std::numeric_limits<T>::min();

  Record(Header& header, bool loading) : header_(header), loading_(loading) {}

  static void read(const std::string& name, Source source, const Threads& threads,
                   const Describe& describe);
  StoredArray& stored_array(const std::string& key);
  void refuse_leftovers() const;

  Header& header_;
  bool loading_;
  std::function<void(const std::string&)> last_check_;
  std::vector<Placement> placements_;
  /// The keys of the file that have been matched or passed over, by their address in the header.
  std::unordered_set<const std::string*> used_;
  std::vector<std::function<void()>> assignments_;
  std::vector<std::shared_ptr<void>> staged_;
};

}  // namespace schuss::detail
