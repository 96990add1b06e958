#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace test {
namespace {

using namespace schuss;
using std::pow;
using std::sqrt;
using Vector = std::vector<double>;

/// One element, with its state arrays a, b and c.
struct Element {
  double &p, &a, &b, &c;
  double g;
  double t;
};

/// What a step knows of the whole tensor.
struct Whole {
  double grad_norm;
  double param_norm;
  std::array<double, 2> scalars;
};

double norm(const Vector& x) {
  return sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}
double sign(double x) { return x == 0 ? 0 : std::copysign(1.0, x); }
double average(double& x, double beta, double input) { return x = beta * x + (1 - beta) * input; }
double root(double x, const auto& o) {
  return o.eps_at == EpsAt::inside_root ? sqrt(x + o.eps) : sqrt(x) + o.eps;
}
double first_moment(const auto& o, Element e) {
  return average(e.a, o.beta1, e.g) / (1 - pow(o.beta1, e.t));
}
double second_moment(const auto& o, Element e) {
  return average(e.b, o.beta2, e.g * e.g) / (1 - pow(o.beta2, e.t));
}
double nadam_mu(const NAdam& o, double t) {
  return o.constant_momentum ? o.beta1 : o.beta1 * (1 - 0.5 * pow(0.96, t * o.momentum_decay));
}

void apply(const SGD& o, Element e, const Whole&) { e.p -= o.lr * e.g; }
void apply(const SignSGD& o, Element e, const Whole&) { e.p -= o.lr * sign(e.g); }
void apply(const NormalizedSGD& o, Element e, const Whole& w) {
  e.p -= o.lr * e.g / (w.grad_norm + o.eps);
}

void apply(const Momentum& o, Element e, const Whole&) {
  if (o.form == MomentumForm::average) {
    e.p -= o.lr * average(e.a, o.momentum, e.g);
  } else if (o.form == MomentumForm::velocity) {
    e.a = o.momentum * e.a + o.lr * e.g;
    e.p -= e.a;
  } else {
    e.a = e.t == 1 ? e.g : o.momentum * e.a + (1 - o.dampening) * e.g;
    e.p -= o.lr * e.a;
  }
}

void apply(const Nesterov& o, Element e, const Whole& w) {
  if (o.form != MomentumForm::buffer)
    return apply(Momentum{.lr = o.lr, .momentum = o.momentum, .form = o.form}, e, w);
  e.a = o.momentum * e.a + e.g;
  e.p -= o.lr * (e.g + o.momentum * e.a);
}

template <class Options>
  requires std::is_same_v<Options, Adagrad> || std::is_same_v<Options, RowWiseAdagrad>
void apply(const Options& o, Element e, const Whole&) {
  e.a += e.g * e.g;
  e.p -= o.lr / (1 + (e.t - 1) * o.lr_decay) * e.g / root(o.initial_accumulator + e.a, o);
}

void apply(const RMSprop& o, Element e, const Whole&) {
  const double square = average(e.a, o.rho, e.g * e.g);
  const double centre = o.centered ? average(e.b, o.rho, e.g) : 0;
  e.c = o.momentum * e.c + e.g / root(std::max(square - centre * centre, 0.0), o);
  e.p -= o.lr * e.c;
}

void apply(const Adadelta& o, Element e, const Whole&) {
  const double delta = e.g * sqrt(e.b + o.eps) / sqrt(average(e.a, o.rho, e.g * e.g) + o.eps);
  average(e.b, o.rho, delta * delta);
  e.p -= o.lr * delta;
}

template <class Options>
  requires std::is_same_v<Options, Adam> || std::is_same_v<Options, AdamW>
void apply(const Options& o, Element e, const Whole&) {
  const double v = second_moment(o, e);
  e.c = std::max(e.c, e.b);
  e.p -= o.lr * first_moment(o, e) / root(o.amsgrad ? e.c / (1 - pow(o.beta2, e.t)) : v, o);
}

void apply(const SparseAdam& o, Element e, const Whole&) {
  const double v = average(e.b, o.beta2, e.g * e.g);
  e.p -= o.lr * sqrt(1 - pow(o.beta2, e.t)) * first_moment(o, e) / (sqrt(v) + o.eps);
}

void apply(const Adamax& o, Element e, const Whole&) {
  e.b = std::max(o.beta2 * e.b, std::abs(e.g) + o.eps);
  e.p -= o.lr * first_moment(o, e) / e.b;
}

void apply(const NAdam& o, Element e, const Whole&) {
  const double product = e.c = (e.t == 1 ? 1 : e.c) * nadam_mu(o, e.t);
  const double next = nadam_mu(o, e.t + 1);
  const double m = next * average(e.a, o.beta1, e.g) / (1 - product * next) +
                   (1 - nadam_mu(o, e.t)) * e.g / (1 - product);
  e.p -= o.lr * m / root(second_moment(o, e), o);
}

void apply(const RAdam& o, Element e, const Whole&) {
  const double m = first_moment(o, e);
  const double v = average(e.b, o.beta2, e.g * e.g);
  const double correction = 1 - pow(o.beta2, e.t);
  const double limit = 2 / (1 - o.beta2) - 1;
  const double rho = limit - 2 * e.t * pow(o.beta2, e.t) / correction;
  const double variance = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho);
  e.p -= o.lr * m * (rho > 5 ? sqrt(variance * correction) / (sqrt(v) + o.eps) : 1);
}

void apply(const Rprop& o, Element e, const Whole&) {
  if (e.t == 1) e.b = o.lr;
  const double agreement = e.g * e.a;
  if (agreement != 0) e.b *= agreement > 0 ? o.eta_plus : o.eta_minus;
  e.b = std::clamp(e.b, o.min_step, o.max_step);
  e.a = agreement < 0 ? 0 : e.g;
  e.p -= sign(e.a) * e.b;
}

void apply(const ASGD& o, Element e, const Whole&) {
  const double eta = e.t == 1 ? o.lr : e.b;
  e.p = e.p * (1 - o.lambd * eta) - eta * e.g;
  e.b = o.lr / pow(1 + o.lambd * o.lr * e.t, o.alpha);
}

void apply(const Lion& o, Element e, const Whole&) {
  e.p -= o.lr * sign(o.beta1 * e.a + (1 - o.beta1) * e.g);
  average(e.a, o.beta2, e.g);
}

/// Only works the direction out, into c.
void apply(const LAMB& o, Element e, const Whole&) {
  e.c =
      first_moment(o, e) / root(second_moment(o, e), o) + (o.decoupled ? o.weight_decay * e.p : 0);
}

void apply(const LARS& o, Element e, const Whole& w) {
  const bool degenerate = w.param_norm == 0 || w.grad_norm == 0;
  const double u =
      o.lr * e.g * (degenerate ? 1 : o.trust_coefficient * w.param_norm / (w.grad_norm + o.eps));
  e.a = o.momentum * e.a + u;
  e.p -= o.nesterov ? u + o.momentum * e.a : e.a;
}

void apply(const AdaBelief& o, Element e, const Whole&) {
  const double m = first_moment(o, e);
  e.b = average(e.b, o.beta2, pow(e.g - e.a, 2)) + o.eps;
  e.p -= o.lr * m / (sqrt(e.b / (1 - pow(o.beta2, e.t))) + o.eps);
}

void apply(const AdEMAMix& o, Element e, const Whole&) {
  e.p -= o.lr * (first_moment(o, e) + o.alpha * average(e.c, o.beta3, e.g)) /
         root(second_moment(o, e), o);
}

/// a is z.
void apply(const ScheduleFreeAdamW& o, Element e, const Whole& w) {
  if (e.t == 1) e.a = e.p;
  const double y = o.beta1 * e.p + (1 - o.beta1) * e.a;
  e.a -=
      o.lr * (e.g / (sqrt(second_moment(o, e)) + o.eps) + (o.decoupled ? o.weight_decay * y : 0));
  const auto [peak_lr, weight_sum] = w.scalars;
  e.p += peak_lr * peak_lr / weight_sum * (e.a - e.p);
}

}  // namespace

Reference::Reference(const std::vector<float>& start) : params(start.begin(), start.end()) {
  state_.fill(Vector(start.size()));
}

Vector Reference::point(const Rule& rule) const {
  Vector at = params;
  for (std::size_t i = 0; i < at.size() && t_ > 0; ++i) {
    if (const auto* o = std::get_if<Nesterov>(&rule);
        o != nullptr && o->form != MomentumForm::buffer) {
      at[i] -= (o->form == MomentumForm::velocity ? o->momentum : o->lr) * state_[0][i];
    }
    if (const auto* o = std::get_if<ScheduleFreeAdamW>(&rule))
      at[i] = o->beta1 * at[i] + (1 - o->beta1) * state_[0][i];
  }
  return at;
}

void Reference::step(const Rule& rule, Vector grads) {
  const Vector at = point(rule);
  ++t_;
  const auto run = [&]<class Options>(const Options& o) {
    for (std::size_t i = 0; i < at.size(); ++i) {
      grads[i] = (o.maximize ? -grads[i] : grads[i]) + (o.decoupled ? 0 : o.weight_decay * at[i]);
    }
    scalars_[0] = std::max(scalars_[0], o.lr);
    scalars_[1] += scalars_[0] * scalars_[0];
    const Whole whole{norm(grads), norm(params), scalars_};
    constexpr bool lamb = std::is_same_v<Options, LAMB>;
    for (std::size_t i = 0; i < at.size(); ++i) {
      if (o.decoupled && !lamb && !std::is_same_v<Options, ScheduleFreeAdamW>)
        params[i] *= 1 - o.lr * o.weight_decay;
      apply(o,
            Element{params[i], state_[0][i], state_[1][i], state_[2][i], grads[i],
                    static_cast<double>(t_)},
            whole);
    }
    if (lamb) {
      const double trust =
          whole.param_norm == 0 || norm(state_[2]) == 0 ? 1 : whole.param_norm / norm(state_[2]);
      for (std::size_t i = 0; i < at.size(); ++i) params[i] -= o.lr * trust * state_[2][i];
    }
  };
  std::visit(run, rule);
}

}  // namespace test
