#include "api/names.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "api/errors.h"

namespace selfgate {
namespace {

struct Spelling {
  std::string key;
  std::string shown;
  Activation activation;
};

std::string KeyOf(std::string_view text) {
  std::string key;
  for (const unsigned char c : text) {
    if (c != '-' && c != '_' && c != ' ') key += static_cast<char>(std::tolower(c));
  }
  return key;
}

std::vector<Spelling> AllSpellings() {
  std::vector<Spelling> spellings;
  for (int kind = 0; kind < math::Activations::kCount; ++kind) {
    const Activation f = PresetOf(kind);
    std::istringstream names(Concat(DescriptionOf(f).name, ' ', DescriptionOf(f).aliases));
    for (std::string name; names >> name;) spellings.push_back({KeyOf(name), name, f});
  }
  spellings.push_back({"quickgelu", "quick_gelu", swish(1.702)});
  return spellings;
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (c == b[j] ? 0 : 1)});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

Activation PresetOf(int kind) {
  const auto& parameters = math::Activations::kDescriptions[kind].parameters;
  return {kind, {parameters[0].preset, parameters[1].preset}};
}

Activation Parse(std::string_view text) {
  static const std::vector<Spelling> spellings = AllSpellings();
  constexpr size_t kLongestName = 80;
  text = text.substr(0, kLongestName);
  const std::string key = KeyOf(text);
  const auto found = std::ranges::find(spellings, key, &Spelling::key);
  if (found != spellings.end()) return found->activation;

  const auto nearest = std::ranges::min_element(
      spellings, {}, [&](const Spelling& s) { return EditDistance(key, s.key); });
  std::string known;
  for (const auto& description : math::Activations::kDescriptions) {
    known += Concat(known.empty() ? "" : ", ", description.name);
  }
  Fail(SELFGATE_BAD_ARGUMENT, "unknown activation '", text, "'; did you mean '", nearest->shown,
       "'? The activations are ", known);
}

void SetParameter(Activation& f, std::string_view name, double value) {
  const math::Description& description = DescriptionOf(f);
  std::string known;
  for (int k = 0; k < math::kMaxParameters && description.parameters[k].name != nullptr; ++k) {
    if (name == description.parameters[k].name) {
      f.parameters[k] = value;
      return;
    }
    known += Concat(k == 0 ? "" : " and ", description.parameters[k].name);
  }
  Fail(SELFGATE_BAD_DTYPE, description.name, " has no parameter '", name, "'; it takes ",
       known.empty() ? "none" : known);
}

std::string Spell(const Activation& f) {
  const math::Description& description = DescriptionOf(f);
  std::string changed;
  for (int k = 0; k < math::kMaxParameters && description.parameters[k].name != nullptr; ++k) {
    if (f.parameters[k] == description.parameters[k].preset) continue;
    changed +=
        Concat(changed.empty() ? "" : ", ", description.parameters[k].name, '=', f.parameters[k]);
  }
  return changed.empty() ? description.name : Concat(description.name, '(', changed, ')');
}

}  // namespace selfgate
