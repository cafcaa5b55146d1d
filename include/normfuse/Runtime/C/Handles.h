// What lies behind the C ABI's handles, and how its functions report.
#pragma once

#include "normfuse/Runtime/Bundle.h"
#include "normfuse/Runtime/CAPI.h"

struct nf_bundle {
  nf::Bundle value;
};
struct nf_device {
  nf::Device value;
};
struct nf_function {
  std::shared_ptr<nf::Function> value;
};
struct nf_plan {
  std::shared_ptr<const nf::Plan> value;
};

/// Never moved, since `call` points into it.
struct nf_executor {
  std::vector<nf::Argument> arguments, outputs, cotangents;
  std::shared_ptr<const nf::Plan> forward;
  nf::Call call;
  nf_plan plan;
  /// Tensors that an operator supplied itself.
  std::vector<nf::Tensor> owned;
};

namespace nf::c {

/// Both give the code to return, and set nf_last_error.
int report(const Status &status);
int reportNull(std::string_view what = "a required pointer");
const char *lastError();

/// Reports a call or a list that is null, or a list that is absurdly long.
int checkLists(const nf_call *call);
Resources resourcesOf(const nf_resources &given);
/// `from` has as many as `to`.
Status import(const nf_argument *from, std::span<Argument> to);
/// Whether it is a tensor with elements but no address.
bool lacksMemory(const Argument &argument);

/// Finishes an executor whose lists are filled in, as nf_executor_create does.
int prepare(std::unique_ptr<nf_executor> made, Function &function, const Device &device,
            size_t *workspaceBytes, nf_executor **executor);

} // namespace nf::c
