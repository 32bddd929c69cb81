// Activations as text.
#pragma once

#include <selfgate/selfgate.hpp>

#include <string>
#include <string_view>

#include "math/activations.h"

namespace selfgate {

inline const math::Description& DescriptionOf(const Activation& f) {
  return math::Activations::kDescriptions[f.kind];
}

// The activation of that kind with its default parameters.
Activation PresetOf(int kind);

Activation Parse(std::string_view text);

// Sets a parameter by name.
void SetParameter(Activation& f, std::string_view name, double value);

// The name, followed by any parameters that are not the defaults: "swish(beta=1.702)".
std::string Spell(const Activation& f);

}  // namespace selfgate
