// Gradient-descent optimizers for CPUs, in three layers: update, Optimizer and minimize.
#pragma once

#include "schuss/array.hpp"
#include "schuss/error.hpp"
#include "schuss/half.hpp"
#include "schuss/indices.hpp"
#include "schuss/linear.hpp"
#include "schuss/loss_scaler.hpp"
#include "schuss/minimize.hpp"
#include "schuss/objective.hpp"
#include "schuss/optimizer.hpp"
#include "schuss/rules.hpp"
#include "schuss/runtime.hpp"
#include "schuss/sampler.hpp"
#include "schuss/schedule.hpp"
#include "schuss/trainer.hpp"
#include "schuss/update.hpp"
