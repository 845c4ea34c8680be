// All of Tenter. Programs usually add `namespace te = tenter;`.
//
// Later releases keep programs that use these headers compiling. That promise leaves out whatever
// is marked "Internal", and the layout of types: rebuild for each minor version. A struct may gain
// members at its end, and an enum values, so name the members that you set.
#pragma once

#include "tenter/array.h"
#include "tenter/auto_schedule.h"
#include "tenter/cuda.h"
#include "tenter/deploy.h"
#include "tenter/dtype.h"
#include "tenter/error.h"
#include "tenter/evaluate.h"
#include "tenter/expr.h"
#include "tenter/format.h"
#include "tenter/gradient.h"
#include "tenter/half.h"
#include "tenter/inspect.h"
#include "tenter/kernel.h"
#include "tenter/loop_ir.h"
#include "tenter/loop_kinds.h"
#include "tenter/npy.h"
#include "tenter/ops.h"
#include "tenter/profile.h"
#include "tenter/reduce.h"
#include "tenter/safetensors.h"
#include "tenter/scan.h"
#include "tenter/scatter.h"
#include "tenter/schedule.h"
#include "tenter/state.h"
#include "tenter/target.h"
#include "tenter/tensor.h"
#include "tenter/threads.h"
#include "tenter/trial.h"
#include "tenter/tune.h"
