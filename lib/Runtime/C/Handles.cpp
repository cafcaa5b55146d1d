#include "normfuse/Runtime/C/Handles.h"

#include <algorithm>

namespace nf::c {

static_assert(NF_MAX_RANK == kMaxRank && NF_I1 == static_cast<int>(DType::Bool) &&
              NF_I64 == static_cast<int>(DType::I64) &&
              NF_RUNTIME_INT == static_cast<int>(Argument::Kind::RuntimeInt) &&
              NF_INTERNAL == static_cast<int>(StatusCode::Internal));

static thread_local std::string message;

const char *lastError() { return message.c_str(); }

int report(const Status &status) {
  if (!status.ok())
    message = status.message();
  return static_cast<int>(status.code());
}

int reportNull(std::string_view what) {
  message = std::string(what) + " is null";
  return NF_NULL_POINTER;
}

int checkLists(const nf_call *call) {
  constexpr size_t kMaxCount = 4096;
  if (!call)
    return reportNull("the call");
  for (auto [list, count] : {std::pair(call->arguments, call->argument_count),
                             std::pair(call->outputs, call->output_count),
                             std::pair(call->cotangents, call->cotangent_count)}) {
    if (!list && count != 0)
      return reportNull("a list of the call");
    if (count > kMaxCount)
      return report(
          invalidArgument("a list has more than " + std::to_string(kMaxCount) + " arguments"));
  }
  return NF_OK;
}

Resources resourcesOf(const nf_resources &given) {
  Resources resources(given.stream);
  resources.tape = {given.tape, given.tape_bytes};
  resources.workspace = {given.workspace, given.workspace_bytes};
  return resources;
}

Status import(const nf_argument *from, std::span<Argument> to) {
  for (Argument &argument : to) {
    const nf_argument &given = *from++;
    if (given.kind < NF_NONE || given.kind > NF_RUNTIME_INT || given.dtype < NF_F32 ||
        given.dtype > NF_I64)
      return invalidArgument("an argument has an unknown kind or element type");
    argument.kind = static_cast<Argument::Kind>(given.kind);
    argument.real = given.real;
    argument.integer = given.kind == NF_INT || given.kind == NF_RUNTIME_INT
                           ? given.integer
                           : given.kind == NF_BOOL && given.integer != 0;
    if (!argument.isTensor())
      continue;
    TensorView &view = argument.tensor;
    view.data = given.data;
    view.dtype = static_cast<DType>(given.dtype);
    view.isReadOnly = given.is_read_only != 0;
    view.rank = given.rank;
    std::ranges::copy(given.sizes, view.sizes.begin());
    std::ranges::copy(given.strides, view.strides.begin());
  }
  return {};
}

bool lacksMemory(const Argument &argument) {
  const TensorView &view = argument.tensor;
  return argument.isTensor() && !view.data && view.extent() && view.elementCount() != 0;
}

} // namespace nf::c
