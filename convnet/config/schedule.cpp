#include "convnet/config/schedule.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "convnet/config/text.h"

namespace convnet {
namespace {

class Arguments {
 public:
  Arguments(const Call& call, std::string_view form) : form_(form) {
    for (const std::string& item : split(call.arguments, ';')) {
      const std::size_t equals = item.find('=');
      if (item.empty()) continue;
      if (equals == std::string::npos) fail();
      values_[lower(trim(item.substr(0, equals)))] = item.substr(equals + 1);
    }
    if (std::ssize(values_) != std::ranges::count(form, '=') + (has("warmup") ? 1 : 0)) fail();
  }

  bool has(const std::string& name) const { return values_.contains(name); }

  std::vector<double> numbers(std::string_view name) const {
    const auto value = values_.find(lower(name));
    if (value == values_.end()) fail();
    std::vector<double> result;
    for (const std::string& item : split(value->second, ',')) {
      const std::optional<double> number = parse_real(item);
      if (!number) fail();
      result.push_back(*number);
    }
    return result;
  }

  double number(std::string_view name) const {
    const std::vector<double> all = numbers(name);
    if (all.size() != 1) fail();
    return all.front();
  }

 private:
  [[noreturn]] void fail() const { throw ConfigError("write this schedule as ", form_); }

  std::string_view form_;
  std::map<std::string, std::string> values_;
};

}  // namespace

Schedule Schedule::parse(std::string_view text) {
  static const std::map<std::string, std::pair<Kind, std::string_view>> forms = {
      {"const", {Kind::kConstant, "const[base=0.01]"}},
      {"linear", {Kind::kLinear, "linear[base=0.01;tgtFactor=100]"}},
      {"exp", {Kind::kExponential, "exp[base=0.01;tgtFactor=100]"}},
      {"dexp", {Kind::kEvenSteps, "dexp[base=0.01;tgtFactor=100;numSteps=3]"}},
      {"steps", {Kind::kSteps, "steps[base=0.01;factor=10;at=0.8,0.9]"}},
      {"cosine", {Kind::kCosine, "cosine[base=0.01]"}},
      {"piecewise", {Kind::kPiecewise, "piecewise[base=0.01;at=0,0.2,1;factors=0.1,1,0]"}}};
  Schedule schedule;
  if (const std::optional<double> number = parse_real(text)) {
    schedule.base_ = *number;
    return schedule;
  }
  const std::optional<Call> call = parse_call(text);
  const auto form = call ? forms.find(call->name) : forms.end();
  if (!call || form == forms.end()) {
    throw ConfigError(
        "expected a number, or const[...], linear[...], exp[...], dexp[...], steps[...], cosine[...] or "
        "piecewise[...]");
  }
  const Arguments arguments(*call, form->second.second);
  schedule.kind_ = form->second.first;
  schedule.base_ = arguments.number("base");
  if (arguments.has("warmup")) schedule.warmup_ = arguments.number("warmup");
  if (schedule.warmup_ < 0 || schedule.warmup_ >= 1)
    throw ConfigError("'warmup' is a share of the run, from 0 to below 1");
  if (schedule.kind_ == Kind::kConstant || schedule.kind_ == Kind::kCosine) return schedule;
  if (schedule.kind_ == Kind::kPiecewise) {
    schedule.cuts_ = arguments.numbers("at");
    schedule.factors_ = arguments.numbers("factors");
    if (schedule.cuts_.size() != schedule.factors_.size() || !std::ranges::is_sorted(schedule.cuts_) ||
        schedule.cuts_.front() < 0 || schedule.cuts_.back() > 1 || std::ranges::min(schedule.factors_) < 0) {
      throw ConfigError("'at' takes rising shares of the run, from 0 to 1, and 'factors' a number from 0 up for each");
    }
    return schedule;
  }
  schedule.factor_ = arguments.number(schedule.kind_ == Kind::kSteps ? "factor" : "tgtFactor");
  if (schedule.factor_ <= 0) throw ConfigError("a schedule's factor must be above 0");
  if (schedule.kind_ == Kind::kEvenSteps) schedule.levels_ = std::trunc(arguments.number("numSteps"));
  if (schedule.kind_ == Kind::kSteps) schedule.cuts_ = arguments.numbers("at");
  if (std::ranges::any_of(schedule.cuts_, [](double cut) { return cut < 0 || cut > 1; })) {
    throw ConfigError("'at' takes shares of the run, from 0 to 1");
  }
  return schedule;
}

double Schedule::at(double progress) const {
  const double p = std::clamp(progress, 0.0, 1.0);
  return before_warmup(p) * (p < warmup_ ? p / warmup_ : 1);
}

bool Schedule::has_ended(double progress) const {
  if (kind_ != Kind::kPiecewise) return false;
  for (std::size_t i = 0; i < cuts_.size(); ++i) {
    if (cuts_[i] > progress && factors_[i] > 0) return false;
  }
  return before_warmup(progress) == 0;
}

double Schedule::before_warmup(double progress) const {
  const double p = progress;
  switch (kind_) {
    case Kind::kCosine:
      return base_ * (1 + std::cos(std::numbers::pi * std::max(0.0, p - warmup_) / (1 - warmup_))) / 2;
    case Kind::kPiecewise: {
      const auto next = static_cast<std::size_t>(std::ranges::upper_bound(cuts_, p) - cuts_.begin());
      if (next == 0 || next == cuts_.size()) return base_ * (next == 0 ? factors_.front() : factors_.back());
      return base_ *
             std::lerp(factors_[next - 1], factors_[next], (p - cuts_[next - 1]) / (cuts_[next] - cuts_[next - 1]));
    }
    case Kind::kLinear: return base_ * (1 - p) + base_ / factor_ * p;
    case Kind::kExponential: return base_ * std::pow(factor_, -p);
    case Kind::kEvenSteps: {
      if (levels_ <= 1) return base_ / factor_;
      // The first level i with p <= (i + 1) / levels. The product can round up past a boundary, hence the test.
      double level = std::max(0.0, std::ceil(p * levels_) - 1);
      if (level > 0 && p <= level / levels_) level -= 1;
      return base_ * std::pow(factor_, -level / (levels_ - 1));
    }
    case Kind::kSteps:
      return base_ * std::pow(factor_,
                              -static_cast<double>(std::ranges::count_if(cuts_, [p](double cut) { return p >= cut; })));
    default: return base_;
  }
}

}  // namespace convnet
