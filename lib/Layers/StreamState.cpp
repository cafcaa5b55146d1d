// The streaming norm's state as named tensors, and figures about it.
#include "StreamState.h"

#include "Rules.h"

#include "normfuse/Runtime/Warnings.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace nf {
namespace {

using namespace layers;

constexpr int64_t kVersion = 1;
/// Far from overflow, and from any real count.
constexpr int64_t kMaxCount = int64_t{1} << 62;
constexpr std::array kCountNames = {"healed_inputs", "healed_state", "skipped_updates"};

using NamedRows = std::vector<std::pair<std::string, Row>>;

NamedRows modelRows() {
  return {{"mean", kMean}, {"var", kVar}, {"gamma", kGamma}, {"beta", kBeta}};
}

NamedRows momentRows(const Optimizer::Rule &rule) {
  NamedRows rows;
  for (const std::string &prefix : momentNames(rule))
    for (const char *parameter : {"gamma", "beta"})
      rows.emplace_back(prefix + parameter, static_cast<Row>(kGammaFirst + rows.size()));
  return rows;
}

std::string stepsName(const Optimizer::Rule &rule) {
  return std::holds_alternative<SGD>(rule) ? "sgd.steps" : "adam.steps";
}

/// A rule for each set of moments. One whose names are among another's comes after it.
constexpr std::array<Optimizer::Rule, 3> kKinds = {Adam(), SGD{.momentum = 1}, SGD()};

std::string describe(const Optimizer::Rule &rule) {
  const auto *sgd = std::get_if<SGD>(&rule);
  return !sgd ? "Adam" : sgd->momentum != 0 ? "SGD with momentum" : "plain SGD";
}

Result<TensorView> find(const StateDict &state, const std::string &name) {
  const auto found = state.find(name);
  if (found == state.end())
    return invalidArgument("the state has no " + name);
  if (!found->second.extent() || (!found->second.data && found->second.elementCount() != 0))
    return invalidArgument("the state's " + name + " is not a valid tensor");
  return TensorView(found->second);
}

Result<int64_t> readInteger(const StateDict &state, const std::string &name, int64_t least,
                            int64_t most) {
  NF_ASSIGN(view, find(state, name));
  const double value = view.elementCount() == 1 ? loadElement(view.dtype, view.data) : NAN;
  if (!(value >= static_cast<double>(least) && value <= static_cast<double>(most)) ||
      value != std::trunc(value))
    return invalidArgument("the state's " + name + " must be one whole number from " +
                           std::to_string(least) + " to " + std::to_string(most));
  return static_cast<int64_t>(value);
}

Status readRows(const StateDict &state, const NamedRows &rows, const Table &units) {
  for (const auto &[name, row] : rows) {
    NF_ASSIGN(view, find(state, name));
    if (view.rank != 1 || view.sizes[0] != units.columns() || !isFloat(view.dtype))
      return invalidArgument("the state's " + name + " is " + view.str() +
                             ", but must hold floats for the layer's width of " +
                             std::to_string(units.columns()));
    const int64_t stride = view.strides[0] * byteWidth(view.dtype);
    for (int64_t unit = 0; unit < units.columns(); ++unit)
      units.set(row, unit, loadElement(view.dtype, static_cast<char *>(view.data) + unit * stride));
  }
  return {};
}

Status writeRows(const Table &units, const NamedRows &rows, StateDict &state) {
  for (const auto &[name, row] : rows) {
    NF_ASSIGN(copy, Tensor::upload(Device::cpu(), units[row]));
    state[name] = copy;
  }
  return {};
}

Status checkVersion(const StateDict &state) {
  NF_ASSIGN(version, readInteger(state, kVersionName, 1, kMaxCount));
  if (version > kVersion)
    return invalidArgument("the state is of version " + std::to_string(version) +
                           ", and this normfuse reads up to " + std::to_string(kVersion) +
                           "; use a newer one");
  return {};
}

/// The kind of optimizer whose state is there.
Result<Optimizer::Rule> optimizerOf(const StateDict &state) {
  for (const Optimizer::Rule &kind : kKinds) {
    const NamedRows rows = momentRows(kind);
    auto isThere = [&](const auto &row) { return state.contains(row.first); };
    if (rows.empty() ? state.contains(stepsName(kind)) : std::ranges::any_of(rows, isThere))
      return kind;
  }
  return invalidArgument("the state has nothing of an optimizer, such as adam.first.gamma");
}

struct Parsed {
  Snapshot snapshot;
  std::string warning;
};

Result<Parsed> parse(const StateDict &state, DType dtype, int64_t width,
                     const Optimizer::Rule &rule) {
  NF_TRY(checkVersion(state));
  NF_ASSIGN(window, readInteger(state, "window", -kMaxCount, StreamNorm::kMaxWindow));
  NF_ASSIGN(seen, readInteger(state, "seen", 0, StreamNorm::kMaxWindow));
  NF_ASSIGN(snapshot, Snapshot::initial(dtype, width, window));
  NF_TRY(readRows(state, modelRows(), snapshot.units));
  for (int64_t unit = 0; unit < width; ++unit)
    snapshot.units.set(kSeen, unit, static_cast<double>(seen));
  for (size_t i = 0; i < kCountNames.size(); ++i) {
    NF_ASSIGN(count, readInteger(state, kCountNames[i], 0, kMaxCount));
    snapshot.counts[i] = count;
  }

  NF_ASSIGN(kind, optimizerOf(state));
  if (momentNames(kind) != momentNames(rule))
    return Parsed{snapshot, "the state is of " + describe(kind) + ", but the layer has " +
                                describe(rule) + ", which starts afresh"};
  NF_TRY(readRows(state, momentRows(rule), snapshot.units));
  NF_ASSIGN(steps, readInteger(state, stepsName(rule), 0, kMaxCount));
  snapshot.steps = steps;
  return Parsed{snapshot};
}

/// Whatever the memory holds, a number that can be loaded again.
int64_t countIn(const Table &units, size_t row, int64_t unit) {
  return std::llround(std::fmin(std::fmax(units.get(row, unit), 0), StreamNorm::kMaxWindow));
}

bool isPoisoned(Row row, double value) {
  return !std::isfinite(value) || (row == kVar && value < 0);
}

StreamNorm::Spread spreadOf(const Table &units, Row row) {
  std::vector<double> values;
  for (int64_t unit = 0; unit < units.columns(); ++unit)
    if (const double value = units.get(row, unit); std::isfinite(value))
      values.push_back(value);
  if (values.empty())
    return {NAN, NAN, NAN, NAN};
  const auto count = static_cast<double>(values.size());
  double sum = 0, squares = 0;
  for (double value : values)
    sum += value;
  for (double value : values)
    squares += (value - sum / count) * (value - sum / count);
  return {std::ranges::min(values), sum / count, std::ranges::max(values),
          std::sqrt(squares / count)};
}

} // namespace

std::vector<std::string> layers::stateNames() {
  std::vector<std::string> names = {kVersionName, "window", "seen"};
  names.insert(names.end(), kCountNames.begin(), kCountNames.end());
  for (const auto &[name, row] : modelRows())
    names.push_back(name);
  for (const Optimizer::Rule &kind : kKinds) {
    names.push_back(stepsName(kind));
    for (const auto &[name, row] : momentRows(kind))
      names.push_back(name);
  }
  return names;
}

Result<Snapshot> Snapshot::initial(DType dtype, int64_t width, int64_t window) {
  NF_ASSIGN(units, Table::allocate(Device::cpu(), dtype, kRows, width));
  const TensorView all = units.flat(0, kRows);
  std::memset(all.data, 0, all.elementCount() * byteWidth(dtype));
  for (int64_t unit = 0; unit < width; ++unit)
    units.set(kGamma, unit, 1);
  return Snapshot{units, window};
}

Counts Snapshot::totals() const {
  Counts totals = counts;
  for (size_t i = 0; i < totals.size(); ++i)
    for (int64_t unit = 0; unit < units.columns(); ++unit)
      totals[i] += countIn(units, kHealedInputs + i, unit);
  return totals;
}

Result<Snapshot> StreamNorm::State::snapshot() const {
  NF_ASSIGN(units, runner.readUnits());
  return Snapshot{units, window, steps, counts};
}

Result<StreamNorm::Diagnostics> StreamNorm::diagnostics() const {
  NF_ASSIGN(now, state_->snapshot());
  int64_t atFloor = 0;
  for (int64_t unit = 0; unit < width(); ++unit) {
    const double var = now.units.get(kVar, unit);
    atFloor += isPoisoned(kVar, var) || std::sqrt(var + 1e-10) <= 1e-4 ? 1 : 0;
  }
  const auto [healedInputs, healedState, skipped] = now.totals();
  return Diagnostics{.gamma = spreadOf(now.units, kGamma),
                     .beta = spreadOf(now.units, kBeta),
                     .var = spreadOf(now.units, kVar),
                     .unitsAtFloor = atFloor,
                     .healedInputs = healedInputs,
                     .healedState = healedState,
                     .skippedUpdates = skipped,
                     .seen = countIn(now.units, kSeen, 0),
                     .steps = now.steps,
                     .device = device().name()};
}

Result<StateDict> StreamNorm::gradients() const {
  NF_ASSIGN(now, state_->snapshot());
  StateDict sums;
  NF_TRY(writeRows(now.units, {{"gamma", kGammaSum}, {"beta", kBetaSum}}, sums));
  return sums;
}

Result<StateDict> StreamNorm::stateDict() const {
  NF_ASSIGN(now, state_->snapshot());
  StateDict state;
  NF_TRY(writeRows(now.units, modelRows(), state));
  NF_TRY(writeRows(now.units, momentRows(state_->rule), state));
  std::map<std::string, int64_t> numbers = {{kVersionName, kVersion},
                                            {"window", now.window},
                                            {"seen", countIn(now.units, kSeen, 0)},
                                            {stepsName(state_->rule), now.steps}};
  for (size_t i = 0; int64_t total : now.totals())
    numbers[kCountNames[i++]] = total;
  for (const auto &[name, value] : numbers) {
    NF_ASSIGN(number,
              Tensor::upload(Device::cpu(), {&value, DType::I64, std::span<const int64_t>()}));
    state[name] = number;
  }
  return state;
}

Status StreamNorm::checkStateDict(const StateDict &state) const {
  return parse(state, dtype(), width(), state_->rule).status();
}

Status StreamNorm::loadStateDict(const StateDict &state) {
  NF_ASSIGN(parsed, parse(state, dtype(), width(), state_->rule));
  NF_TRY(state_->runner.writeUnits(parsed.snapshot.units));
  state_->window = parsed.snapshot.window;
  state_->steps = parsed.snapshot.steps;
  state_->counts = parsed.snapshot.counts;
  state_->countBound = 0;
  state_->last.reset();
  if (!parsed.warning.empty())
    warn(parsed.warning);
  return {};
}

Status StreamNorm::blend(const StateDict &other, double weight) {
  if (!(weight >= 0 && weight <= 1))
    return invalidArgument("weight must be from 0 to 1, not " + std::to_string(weight));
  if (other.contains(kVersionName))
    NF_TRY(checkVersion(other));
  NF_ASSIGN(theirs, Snapshot::initial(DType::F64, width(), window()));
  NF_TRY(readRows(other, modelRows(), theirs.units));
  NF_ASSIGN(units, state_->runner.readUnits());
  for (const auto &[name, row] : modelRows())
    for (int64_t unit = 0; unit < width(); ++unit) {
      const double from = units.get(row, unit), to = theirs.units.get(row, unit);
      if (weight != 0 && !isPoisoned(row, to))
        units.set(row, unit, isPoisoned(row, from) ? to : std::lerp(from, to, weight));
    }
  return state_->runner.writeUnits(units);
}

} // namespace nf
