#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "capi/bridge.hpp"

namespace schuss::capi {
namespace {

// Of a fixed size, so that reporting a lack of memory needs none.
constinit thread_local std::array<char, 1024> last_error{};

schuss_status remember(const char* message, schuss_status status) {
  static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", message));
  return status;
}

}  // namespace

schuss_status report_exception() noexcept {
  try {
    throw;
  } catch (const FileError& error) {
    remember(error.what(), SCHUSS_FILE_ERROR);
    errno = error.code().value();
    return SCHUSS_FILE_ERROR;
  } catch (const Error& error) {
    return remember(error.what(), SCHUSS_REFUSED);
  } catch (const ObjectiveFailed& error) {
    return remember(error.what(), SCHUSS_OBJECTIVE_FAILED);
  } catch (const std::bad_alloc&) {
    return remember("out of memory", SCHUSS_OUT_OF_MEMORY);
  } catch (const std::length_error&) {
    return remember("out of memory", SCHUSS_OUT_OF_MEMORY);
  } catch (const std::exception& error) {
    return remember(error.what(), SCHUSS_INTERNAL_ERROR);
  } catch (...) {
    return remember("an unknown exception", SCHUSS_INTERNAL_ERROR);
  }
}

void fail_null(const char* name) { fail(name, " is NULL; it must point to something"); }

void check_struct_size(const void* given, std::size_t size, std::size_t known) {
  constexpr std::size_t implausible = 4096;
  if (size < known || size > implausible)
    fail("struct_size is ", size, "; it must be the sizeof its struct, ", known);
  const std::span newer = std::span(static_cast<const char*>(given), size).subspan(known);
  if (std::ranges::count(newer, 0) != std::ssize(newer))
    fail("struct_size is ", size, " and fields past byte ", known,
         " are set; they need a newer schuss than ", version());
}

Indices indices_of(const schuss_indices& indices, const char* name) {
  if (indices.wide)
    return span_of(static_cast<const std::int64_t*>(indices.data), indices.size, name);
  return span_of(static_cast<const std::int32_t*>(indices.data), indices.size, name);
}

}  // namespace schuss::capi

using namespace schuss;
using namespace capi;

static_assert(SCHUSS_LOW_BITS == static_cast<int>(Format::low_bits));
static_assert(SCHUSS_Q8_ELEMENTS == Q8Block::size && SCHUSS_Q8_BYTES == sizeof(Q8Block));

const char* schuss_last_error() { return last_error.data(); }

const void* schuss_buffer_data(const schuss_buffer* buffer) {
  if (buffer == nullptr) return nullptr;
  return std::visit([](const auto& items) -> const void* { return items.data(); }, buffer->value);
}

size_t schuss_buffer_size(const schuss_buffer* buffer) {
  if (buffer == nullptr) return 0;
  return std::visit([](const auto& items) { return std::span(items).size_bytes(); }, buffer->value);
}

void schuss_buffer_destroy(schuss_buffer* buffer) { delete buffer; }

// The library's names are all string literals, so their views end in a zero.
const char* schuss_version() { return version().data(); }

schuss_status schuss_active_target(const char** name) {
  return give(name, [] { return active_target().data(); });
}

schuss_status schuss_supported_target(size_t index, const char** name) {
  return give(name, [&] {
    const std::vector<std::string_view> names = supported_targets();
    return index < names.size() ? names[index].data() : nullptr;
  });
}

schuss_status schuss_set_target(const char* name) {
  return guarded([&] { set_target(text(name, "name")); });
}

schuss_status schuss_default_threads(int64_t* threads) { return give(threads, default_threads); }
