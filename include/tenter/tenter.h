// All of Tenter. Programs usually add `namespace te = tenter;`.
#pragma once

#include "tenter/array.h"
#include "tenter/cuda.h"
#include "tenter/dtype.h"
#include "tenter/error.h"
#include "tenter/evaluate.h"
#include "tenter/expr.h"
#include "tenter/format.h"
#include "tenter/half.h"
#include "tenter/kernel.h"
#include "tenter/loop_ir.h"
#include "tenter/loop_kinds.h"
#include "tenter/npy.h"
#include "tenter/reduce.h"
#include "tenter/scatter.h"
#include "tenter/target.h"
#include "tenter/tensor.h"
