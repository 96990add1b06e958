#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

#include "schuss/export.h"

namespace schuss {

/// A refused call. The message names the argument, its value and what is allowed. The call has
/// changed nothing.
class SCHUSS_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The system could not open, read or write a file.
class SCHUSS_API FileError : public Error {
 public:
  FileError(const std::string& what, std::error_code code)
      : Error(what + ": " + code.message()), code_(code) {}

  std::error_code code() const { return code_; }

 private:
  std::error_code code_;
};

}  // namespace schuss
