// Knobs: the choices that a sketch leaves to the tuner. The first option of each is its default.
#pragma once

#include <functional>

#include "autoschedule/guide.h"
#include "tenter/trial.h"

namespace tenter::autoschedule {

/// The knob `name` of a stage: `usual`, or one of `others`.
int64_t choose_knob(Trial& trial, size_t stage, std::string_view name, int64_t usual,
                    std::vector<int64_t> others);

/// Which of `count` ranked options a stage's knob asks for. Only a Guide calls `describe`.
size_t choose_rank(Trial& trial, size_t stage, std::string_view knob, size_t count,
                   const std::function<KnobOption(size_t rank)>& describe = {});

/// One of `ranked`, likewise.
template <class T>
const T& pick(const std::vector<T>& ranked, Trial& trial, size_t stage, std::string_view knob,
              KnobOption (*describe)(const T&) = nullptr) {
  if (describe == nullptr) return ranked[choose_rank(trial, stage, knob, ranked.size())];
  return ranked[choose_rank(trial, stage, knob, ranked.size(),
                            [&](size_t rank) { return describe(ranked[rank]); })];
}

}  // namespace tenter::autoschedule
