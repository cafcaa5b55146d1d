#include "normfuse/Support/Size.h"

#include <algorithm>

namespace nf {

struct Size::Atom {
  enum class Kind { Symbol, FloorDiv, Min, Max };
  Kind kind;
  std::string name;
  Size lhs, rhs;
  size_t weight = 1;

  Size apply(const Size &a, const Size &b) const {
    return kind == Kind::FloorDiv ? floorDiv(a, b) : kind == Kind::Min ? min(a, b) : max(a, b);
  }

  std::optional<int64_t> evaluate(const SymbolValues &values) const {
    if (kind == Kind::Symbol) {
      auto found = values.find(name);
      return found == values.end() ? std::nullopt : std::optional(found->second);
    }
    std::optional<int64_t> a = lhs.evaluate(values), b = rhs.evaluate(values);
    if (!a || !b)
      return std::nullopt;
    if (kind != Kind::FloorDiv)
      return kind == Kind::Min ? std::min(*a, *b) : std::max(*a, *b);
    return *a >= 0 && *b > 0 ? *a / *b : apply(*a, *b).constant();
  }

  bool isNonNegative(int effort) const {
    if (kind == Kind::Symbol)
      return name.find(kSignedMark) == std::string::npos;
    if (kind == Kind::Max)
      return lhs.isNonNegative(effort) || rhs.isNonNegative(effort);
    return lhs.isNonNegative(effort) && rhs.isNonNegative(effort);
  }

  std::string str() const {
    if (kind == Kind::Symbol)
      return name;
    const char *function = kind == Kind::FloorDiv ? "floordiv("
                           : kind == Kind::Min    ? "min("
                                                  : "max(";
    return function + lhs.str() + ", " + rhs.str() + ")";
  }
};

namespace {
template <typename T>
int order(const T &a, const T &b) {
  return a < b ? -1 : b < a ? 1 : 0;
}
} // namespace

int Size::compare(const Atom &a, const Atom &b) {
  if (&a == &b)
    return 0;
  if (a.kind != b.kind)
    return order(a.kind, b.kind);
  if (a.kind == Atom::Kind::Symbol)
    return a.name.compare(b.name);
  int first = compare(a.lhs, b.lhs);
  return first ? first : compare(a.rhs, b.rhs);
}

int Size::compare(const Factors &a, const Factors &b) {
  for (size_t i = 0; i < a.size() && i < b.size(); ++i)
    if (int result = compare(*a[i], *b[i]))
      return result;
  return order(a.size(), b.size());
}

int Size::compare(const Size &a, const Size &b) {
  if (a.terms_.size() != b.terms_.size())
    return order(a.terms_.size(), b.terms_.size());
  for (size_t i = 0; i < a.terms_.size(); ++i) {
    if (int result = compare(a.terms_[i].factors, b.terms_[i].factors))
      return result;
    if (int result = order(a.terms_[i].coefficient, b.terms_[i].coefficient))
      return result;
  }
  return order(std::pair(a.constant_, a.valid_), std::pair(b.constant_, b.valid_));
}

Size Size::invalid() {
  Size size;
  size.valid_ = false;
  return size;
}

size_t Size::weight() const {
  size_t total = 0;
  for (const Term &term : terms_)
    for (const auto &atom : term.factors)
      total += atom->weight;
  return total;
}

Size Size::fromAtom(Atom atom) {
  atom.weight = 1 + atom.lhs.weight() + atom.rhs.weight();
  if (!atom.lhs.valid_ || !atom.rhs.valid_ || atom.weight > kMaxWeight)
    return invalid();
  Size size;
  size.terms_.push_back({1, {std::make_shared<const Atom>(std::move(atom))}});
  return size;
}

Size Size::symbol(std::string name) { return fromAtom({Atom::Kind::Symbol, std::move(name)}); }

void Size::add(int64_t coefficient, const Factors &factors) {
  if (factors.empty()) {
    valid_ &= !__builtin_add_overflow(constant_, coefficient, &constant_);
    return;
  }
  auto term = std::partition_point(terms_.begin(), terms_.end(), [&](const Term &other) {
    return compare(other.factors, factors) < 0;
  });
  if (term == terms_.end() || compare(term->factors, factors) != 0)
    term = terms_.insert(term, {0, factors});
  valid_ &= !__builtin_add_overflow(term->coefficient, coefficient, &term->coefficient);
  if (term->coefficient == 0)
    terms_.erase(term);
}

Size operator+(const Size &a, const Size &b) {
  Size sum = a;
  for (const Size::Term &term : b.terms_)
    sum.add(term.coefficient, term.factors);
  sum.add(b.constant_, {});
  return sum.valid_ && b.valid_ && sum.weight() <= Size::kMaxWeight ? sum : Size::invalid();
}

Size operator*(const Size &a, const Size &b) {
  if (!a.valid_ || !b.valid_ ||
      a.weight() * b.terms_.size() + b.weight() * a.terms_.size() > Size::kMaxWeight)
    return Size::invalid();
  Size result;
  auto addProduct = [&](const Size::Term &x, const Size::Term &y) {
    int64_t coefficient;
    result.valid_ &= !__builtin_mul_overflow(x.coefficient, y.coefficient, &coefficient);
    if (coefficient == 0)
      return;
    Size::Factors factors;
    std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
               std::back_inserter(factors),
               [](const auto &p, const auto &q) { return Size::compare(*p, *q) < 0; });
    result.add(coefficient, factors);
  };
  auto addProducts = [&](const Size::Term &x) {
    for (const Size::Term &y : b.terms_)
      addProduct(x, y);
    addProduct(x, {b.constant_, {}});
  };
  for (const Size::Term &x : a.terms_)
    addProducts(x);
  addProducts({a.constant_, {}});
  return result.valid_ ? result : Size::invalid();
}

std::optional<Size> Size::exactDiv(const Size &divisor) const {
  if (!valid_ || !divisor.valid_ || divisor == 0)
    return std::nullopt;
  if (divisor == -1)
    return -*this;
  if (*this == divisor)
    return 1;
  if (divisor.terms_.size() + (divisor.constant_ != 0) != 1)
    return std::nullopt;
  Term by = divisor.terms_.empty() ? Term{divisor.constant_, {}} : divisor.terms_.front();
  if (constant_ != 0 && (!by.factors.empty() || constant_ % by.coefficient != 0))
    return std::nullopt;

  Size quotient = constant_ / by.coefficient;
  for (const Term &term : terms_) {
    Factors rest;
    std::set_difference(term.factors.begin(), term.factors.end(), by.factors.begin(),
                        by.factors.end(), std::back_inserter(rest),
                        [](const auto &p, const auto &q) { return compare(*p, *q) < 0; });
    if (rest.size() + by.factors.size() != term.factors.size() || term.coefficient == INT64_MIN ||
        term.coefficient % by.coefficient != 0)
      return std::nullopt;
    quotient.add(term.coefficient / by.coefficient, rest);
  }
  return quotient;
}

Size floorDiv(const Size &a, const Size &b) {
  if (!a.valid_ || b == 0)
    return Size::invalid();
  if (std::optional<Size> exact = a.exactDiv(b))
    return *exact;
  std::optional<int64_t> divisor = b.constant();
  if (!divisor)
    return Size::fromAtom({Size::Atom::Kind::FloorDiv, "", a, b});

  // Whole multiples of the divisor leave the division.
  Size whole, rest = a.constant_;
  for (const Size::Term &term : a.terms_) {
    if (term.coefficient % *divisor == 0)
      whole.add(term.coefficient / *divisor, term.factors);
    else
      rest.add(term.coefficient, term.factors);
  }
  if (!rest.terms_.empty())
    return whole + Size::fromAtom({Size::Atom::Kind::FloorDiv, "", rest, b});
  bool roundsDown = a.constant_ % *divisor != 0 && (a.constant_ < 0) != (*divisor < 0);
  return whole + (a.constant_ / *divisor - roundsDown);
}

Size min(const Size &a, const Size &b) {
  if (a.constant() && b.constant())
    return std::min(a.constant_, b.constant_);
  if ((b - a).isNonNegative())
    return a;
  if ((a - b).isNonNegative())
    return b;
  return Size::fromAtom({Size::Atom::Kind::Min, "", std::min(a, b), std::max(a, b)});
}

Size max(const Size &a, const Size &b) {
  if (a.constant() && b.constant())
    return std::max(a.constant_, b.constant_);
  if ((b - a).isNonNegative())
    return b;
  if ((a - b).isNonNegative())
    return a;
  return Size::fromAtom({Size::Atom::Kind::Max, "", std::min(a, b), std::max(a, b)});
}

bool Size::isNonNegative(int effort) const {
  if (!valid_ || effort < 0)
    return false;
  auto isTermNonNegative = [&](const Term &term) {
    return term.coefficient > 0 &&
           std::all_of(term.factors.begin(), term.factors.end(),
                       [&](const auto &atom) { return atom->isNonNegative(effort - 1); });
  };
  if (constant_ >= 0 && std::all_of(terms_.begin(), terms_.end(), isTermNonNegative))
    return true;

  // Replace one minimum, maximum or quotient by its bounds.
  for (const Term &term : terms_) {
    const Atom &atom = *term.factors.front();
    if (term.factors.size() != 1 || atom.kind == Atom::Kind::Symbol)
      continue;
    Size others = *this, scale = term.coefficient;
    others.add(-term.coefficient, term.factors);
    if (atom.kind == Atom::Kind::FloorDiv) {
      if (atom.rhs.constant().value_or(0) <= 0)
        continue;
      // For integers, s >= 0 follows from k * s > -k.
      Size bound = term.coefficient < 0 ? atom.lhs : atom.lhs - atom.rhs + 1;
      return (others * atom.rhs + scale * bound + atom.rhs - 1).isNonNegative(effort - 1);
    }
    auto holdsWith = [&](const Size &side) {
      return (others + scale * side).isNonNegative(effort - 1);
    };
    bool eitherSuffices = (atom.kind == Atom::Kind::Max) == (term.coefficient > 0);
    return eitherSuffices ? holdsWith(atom.lhs) || holdsWith(atom.rhs)
                          : holdsWith(atom.lhs) && holdsWith(atom.rhs);
  }
  return false;
}

std::optional<int64_t> Size::constant() const {
  return valid_ && terms_.empty() ? std::optional(constant_) : std::nullopt;
}

std::optional<std::string> Size::asSymbol() const {
  if (constant_ != 0 || terms_.size() != 1 || terms_[0].coefficient != 1 ||
      terms_[0].factors.size() != 1 || terms_[0].factors[0]->kind != Atom::Kind::Symbol)
    return std::nullopt;
  return terms_[0].factors[0]->name;
}

void Size::collectSymbols(std::set<std::string> &names) const {
  for (const Term &term : terms_) {
    for (const auto &atom : term.factors) {
      if (atom->kind == Atom::Kind::Symbol)
        names.insert(atom->name);
      atom->lhs.collectSymbols(names);
      atom->rhs.collectSymbols(names);
    }
  }
}

std::optional<int64_t> Size::evaluate(const SymbolValues &values) const {
  if (!valid_)
    return std::nullopt;
  int64_t sum = constant_;
  for (const Term &term : terms_) {
    int64_t value = term.coefficient;
    for (const auto &atom : term.factors) {
      std::optional<int64_t> factor = atom->evaluate(values);
      if (!factor || __builtin_mul_overflow(value, *factor, &value))
        return std::nullopt;
    }
    if (__builtin_add_overflow(sum, value, &sum))
      return std::nullopt;
  }
  return sum;
}

Size Size::substitute(
    const std::function<std::optional<Size>(const std::string &)> &valueOf) const {
  if (!valid_)
    return *this;
  Size sum = constant_;
  for (const Term &term : terms_) {
    Size value = term.coefficient;
    for (const auto &atom : term.factors) {
      if (atom->kind != Atom::Kind::Symbol)
        value *= atom->apply(atom->lhs.substitute(valueOf), atom->rhs.substitute(valueOf));
      else if (std::optional<Size> replacement = valueOf(atom->name))
        value *= *replacement;
      else
        value *= symbol(atom->name);
    }
    sum += value;
  }
  return sum;
}

Size Size::substitute(const SymbolValues &values) const {
  return substitute([&](const std::string &name) -> std::optional<Size> {
    auto found = values.find(name);
    return found == values.end() ? std::nullopt : std::optional<Size>(found->second);
  });
}

std::string Size::str() const {
  if (!valid_)
    return "floordiv(0, 0)";
  std::string text;
  auto append = [&](int64_t coefficient, const Factors &factors) {
    std::string number = std::to_string(coefficient);
    if (coefficient < 0)
      number.erase(0, 1);
    text += coefficient < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
    std::string term = number == "1" && !factors.empty() ? "" : number;
    for (const auto &atom : factors)
      term += (term.empty() ? "" : " * ") + atom->str();
    text += term;
  };
  for (const Term &term : terms_)
    append(term.coefficient, term.factors);
  if (constant_ != 0 || terms_.empty())
    append(constant_, {});
  return text;
}

size_t Size::hash() const {
  size_t hash = constant_;
  auto mix = [&](size_t value) { hash = (hash ^ value) * 0x100000001b3; };
  for (const Term &term : terms_) {
    mix(term.coefficient);
    for (const auto &atom : term.factors)
      mix(std::hash<std::string>()(atom->name) + atom->lhs.hash() + 31 * atom->rhs.hash());
  }
  return hash;
}

Size product(std::span<const Size> sizes) {
  Size result = 1;
  for (const Size &size : sizes)
    result *= size;
  return result;
}

std::string str(std::span<const Size> shape) {
  std::string text = "[";
  for (const Size &size : shape)
    text += (text.size() > 1 ? ", " : "") + size.str();
  return text + "]";
}

} // namespace nf
