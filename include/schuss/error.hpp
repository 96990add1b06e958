#pragma once

#include <stdexcept>

namespace schuss {

/// A refused call. The message names the argument, its value and what is allowed. The call has
/// changed nothing.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace schuss
