#include "normfuse/Runtime/Variable.h"

#include <algorithm>

namespace nf {

Variable Variable::missing(std::string why) {
  Variable variable;
  variable.problem_ = std::move(why);
  return variable;
}

Variable Variable::operator[](size_t index) const {
  if (index < results_.size())
    return results_[index];
  if (results_.empty() && (index == 0 || !isTensor()))
    return *this;
  return missing("result " + std::to_string(index) + " of a call that has only " +
                 std::to_string(std::max<size_t>(results_.size(), 1)));
}

Variable Variable::operator[](std::string_view name) const {
  if (auto found = std::ranges::find(results_, name, &Variable::name_); found != results_.end())
    return *found;
  if (results_.empty() && (name == name_ || !isTensor()))
    return *this;
  return missing("the result '" + std::string(name) + "' of a call that gives " + name_);
}

Variable Variable::detached() const {
  Variable variable = *this;
  variable.needsGradient_ = false;
  for (Variable &result : variable.results_)
    result.needsGradient_ = false;
  return variable;
}

} // namespace nf
