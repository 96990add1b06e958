#include "optimizer/lookahead.hpp"

#include <algorithm>
#include <cstring>

#include "rules/catalog.hpp"
#include "runtime/dispatch.hpp"
#include "support/format.hpp"

namespace schuss::detail {
namespace {

/// params += distance * state[0]. That is a step of SGD, which brings every format and the bounds
/// with it.
void shift(const Tensor& tensor, const Clock& clock, double distance) {
  Operands operands = tensor.operands;
  operands.grads = operands.state[0];
  operands.grad_format = operands.state_format = working_format(operands.param_format);
  operands.state = {};
  operands.average = nullptr;
  // A negative step keeps this rounding apart from that of the real steps.
  const Recipe recipe = prepare(SGD{.lr = -distance}, {.count = -clock.step}, {});
  kernels().update(operands, recipe, 0, operands.size, operands);
}

std::size_t param_bytes(const Operands& operands) { return item_bytes(operands.param_format); }

std::size_t master_bytes(const Operands& operands) {
  return operands.master == nullptr ? 0 : item_bytes(master_format(operands.param_format));
}

void save(std::vector<std::byte>& to, const void* from) {
  std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
}

}  // namespace

void reaim(const Tensor& tensor, const Clock& clock, double old_k, double new_k) {
  if (old_k != new_k && clock.step != 0) shift(tensor, clock, old_k - new_k);
}

void settle(const Tensor& tensor, const Clock& clock, double k) {
  if (clock.step != 0) shift(tensor, clock, k);
}

std::unique_ptr<Parked> parking_for(const Tensor& tensor) {
  const Operands& operands = tensor.operands;
  auto parking = std::make_unique<Parked>();
  parking->params.resize(operands.size * param_bytes(operands));
  parking->shown.resize(parking->params.size());
  parking->master.resize(operands.size * master_bytes(operands));
  return parking;
}

void park(Tensor& tensor, const Clock& clock, double k, std::unique_ptr<Parked> parking) {
  save(parking->params, tensor.operands.params);
  save(parking->master, tensor.operands.master);
  settle(tensor, clock, k);
  save(parking->shown, tensor.operands.params);
  parking->lookahead = k;
  tensor.parked = std::move(parking);
}

void unpark(Tensor& tensor, const Clock& clock, double k) {
  const std::unique_ptr<Parked> parked = std::move(tensor.parked);
  const Operands& operands = tensor.operands;
  auto* params = static_cast<std::byte*>(operands.params);
  auto* master = static_cast<std::byte*>(operands.master);
  const std::size_t width = param_bytes(operands);
  const std::size_t master_width = master_bytes(operands);

  if (!std::equal(parked->shown.begin(), parked->shown.end(), params)) {
    // Take the host's values as true parameters, and park their look-ahead points too.
    std::vector<std::byte>& changed = parked->shown;
    for (std::size_t at = 0; at < changed.size(); at += width) {
      changed[at] =
          static_cast<std::byte>(std::memcmp(&changed[at], params + at, width) != 0 ? 1 : 0);
    }
    reaim(tensor, clock, 0, parked->lookahead);
    for (std::size_t i = 0; i < operands.size; ++i) {
      if (changed[i * width] == std::byte{0}) continue;
      std::copy_n(params + i * width, width, parked->params.data() + i * width);
      std::copy_n(master + i * master_width, master_width,
                  parked->master.data() + i * master_width);
    }
  }
  std::ranges::copy(parked->params, params);
  std::ranges::copy(parked->master, master);
  if (operands.copy != nullptr) kernels().refresh_copy(operands);
  reaim(tensor, clock, parked->lookahead, k);
}

}  // namespace schuss::detail
