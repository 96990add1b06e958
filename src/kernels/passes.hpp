// A rule's two passes over a range of a tensor, and which kernels take which part of it.
#pragma once

#include "kernels/formulas.hpp"
#include "kernels/stages.hpp"

namespace schuss::detail {
namespace {

struct UpdatePass {
  static constexpr auto own = &FormulaKernels::update;

  const Recipe& recipe;
  const FormulaKernels& kernels = formula_kernels(recipe);
  std::size_t held_back = 0;

  const StateLayout* state() const { return &kernels.state; }

  Layout layout(const Operands& operands) const {
    Layout found = layout_of(operands);
    if (found.state == Format::bf16) found.state = kernels.for_bf16;
    if (found.state == Format::q8) found.state = kernels.for_q8;
    return found;
  }

  /// A power of two. Every kernel but a tail takes multiples of it.
  static std::size_t granule(Format state) {
    if (state == Format::q8) return Q8Block::size;
    return state == Format::f64 ? Vector<double>::width : Vector<float>::width;
  }

  void run(SweepFunction kernel, const Operands& operands, std::size_t begin, std::size_t end,
           const Operands& next) {
    held_back += kernel(operands, recipe, begin, end, next);
  }

  void finish(const StagedTile& tile) const { tile.write_back(recipe); }
};

struct MeasurePass {
  static constexpr auto own = &FormulaKernels::measure;

  const Recipe& recipe;
  RunningSquares& squares;
  const FormulaKernels& kernels = formula_kernels(recipe);

  const StateLayout* state() const {
    return kernels.measure_reads_state ? &kernels.state : nullptr;
  }

  /// Without the arrays that it does not read.
  Layout layout(const Operands& operands) const {
    const Format params = operands.param_format;
    return {params, operands.master != nullptr, operands.grad_format,
            kernels.measure_reads_state ? operands.state_format : working_format(params)};
  }

  static std::size_t granule(Format) { return group_size; }

  void run(MeasureFunction kernel, const Operands& operands, std::size_t begin, std::size_t end,
           const Operands&) {
    kernel(operands, recipe, begin, end, squares);
  }

  static void finish(const StagedTile&) {}
};

/// Runs a kernel over the whole granules of [begin, end), and returns where they stop.
template <class Pass>
std::size_t run_body(Pass& pass, auto body, Format state, const Operands& operands,
                     std::size_t begin, std::size_t end, const Operands& next) {
  const std::size_t stop = end - ((end - begin) & (Pass::granule(state) - 1));
  if (stop != begin) pass.run(body, operands, begin, stop, next);
  return stop;
}

/// For arrays in the format of the arithmetic. `fused`, unless it is null, stands in for the body.
template <class Pass>
void run_general(Pass& pass, auto fused, const Operands& operands, std::size_t begin,
                 std::size_t end, const Operands& next) {
  const Format working = working_format(operands.param_format);
  const auto& own = pass.kernels.*Pass::own;
  const auto& [body, tail] = working == Format::f64 ? own.doubles : own.floats;
  begin = run_body(pass, fused != nullptr ? fused : body, working, operands, begin, end, next);
  if (begin != end) pass.run(tail, operands, begin, end, next);
}

template <class Pass>
[[gnu::flatten, gnu::noinline]] void run_staged(Pass& pass, const Operands& operands,
                                                std::size_t begin, std::size_t end,
                                                const Operands& next) {
  // Once the other arrays are decoded, a fused kernel may take the state as it is.
  Layout decoded = pass.layout(operands);
  decoded.params = decoded.grads = working_format(decoded.params);
  decoded.master = false;
  decoded.copy = Format::f32;
  const auto fused = (pass.kernels.*Pass::own).fused[fused_index(decoded)];
  for_tiles(operands, pass.state(), begin, end, [&](const Operands& stored, const Operands* after) {
    const bool fuses = fused != nullptr && (stored.size & (Pass::granule(decoded.state) - 1)) == 0;
    StagedTile tile(stored, fuses ? nullptr : pass.state(), pass.recipe);
    run_general(pass, fuses ? fused : nullptr, tile.operands(), 0, stored.size,
                after != nullptr ? *after : next);
    pass.finish(tile);
  });
}

template <class Pass>
void run_pass(Pass& pass, const Operands& operands, std::size_t begin, std::size_t end,
              const Operands& next) {
  if (!pass.recipe.prescales) [[likely]] {
    const Layout layout = pass.layout(operands);
    const auto fused = (pass.kernels.*Pass::own).fused[fused_index(layout)];
    if (is_general(layout)) return run_general(pass, fused, operands, begin, end, next);
    if (fused != nullptr) begin = run_body(pass, fused, layout.state, operands, begin, end, next);
  }
  if (begin != end) run_staged(pass, operands, begin, end, next);
}

[[gnu::flatten, gnu::noinline]] inline std::size_t update_any(const Operands& operands,
                                                              const Recipe& recipe,
                                                              std::size_t begin, std::size_t end,
                                                              const Operands& next) {
  UpdatePass pass{recipe};
  run_pass(pass, operands, begin, end, next);
  return pass.held_back;
}

/// The pipeline drains while a kernel is looked up, so the most common case takes a short cut.
[[gnu::flatten]] inline std::size_t update_range(const Operands& operands, const Recipe& recipe,
                                                 std::size_t begin, std::size_t end,
                                                 const Operands& next) {
  static_assert(fused_layouts[0] == Layout{});
  constexpr std::size_t width = Vector<float>::width;
  if (width > 1 && is_plain(operands) && !recipe.prescales && begin != end &&
      (end - begin) % width == 0)
    return formula_kernels(recipe).update.fused[0](operands, recipe, begin, end, next);
  return update_any(operands, recipe, begin, end, next);
}

[[gnu::flatten]] inline SumsOfSquares measure_range(const Operands& operands, const Recipe& recipe,
                                                    std::size_t begin, std::size_t end) {
  RunningSquares squares;
  MeasurePass pass{recipe, squares};
  run_pass(pass, operands, begin, end, operands);
  const auto& [direction, params, rest] = squares;
  return {direction.total() + rest.direction, params.total() + rest.params};
}

}  // namespace
}  // namespace schuss::detail
