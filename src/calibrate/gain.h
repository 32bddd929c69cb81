// How an activation passes a normal signal on, and the scales that keep a deep run of them steady.
#pragma once

#include <selfgate/selfgate.hpp>

namespace selfgate::calibrate {

// 1 / RMS of f(z) for z from N(0, 1).
double Gain(const Activation& f);

// The least RMS input, from 1 up, at which `depth` layers of f do not pull samples of slightly
// different sizes far apart.
double SteadyInputRms(const Activation& f, int depth);

}  // namespace selfgate::calibrate
