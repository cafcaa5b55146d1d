// The C ABI of libnormfuse_runtime.so: loads bundles and runs them with no LLVM. It only grows.
//
// A function that returns int gives NF_OK, or a failure whose message is nf_last_error().
// Handles may be shared between threads and freed in any order.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
// NOLINTBEGIN(modernize-use-using)

typedef struct nf_bundle nf_bundle;
typedef struct nf_device nf_device;
typedef struct nf_executor nf_executor;
typedef struct nf_function nf_function;
typedef struct nf_plan nf_plan;

enum {
  NF_OK,
  NF_INVALID_SOURCE,
  NF_INVALID_ARGUMENT,
  NF_INVALID_FILE,
  NF_UNAVAILABLE,
  NF_OUT_OF_MEMORY,
  NF_DEVICE_ERROR,
  NF_INTERNAL,
  NF_NULL_POINTER = 64 // A handle, a description or an executor's memory is missing.
};
/// An `int` parameter takes NF_INT, and a `Seed` or an `Index` takes NF_RUNTIME_INT.
enum { NF_NONE, NF_TENSOR, NF_FLOAT, NF_INT, NF_BOOL, NF_RUNTIME_INT };
enum { NF_F32, NF_F16, NF_BF16, NF_F64, NF_I1, NF_F8E4M3, NF_F8E5M2, NF_I8, NF_I32, NF_I64 };
enum { NF_MAX_RANK = 8 };

// clang-format off
/// Elements that C has no type for, so that a typed header can tell their pointers apart.
typedef struct nf_f16 { uint16_t bits; } nf_f16;
typedef struct nf_bf16 { uint16_t bits; } nf_bf16;
typedef struct nf_f8e4m3 { uint8_t bits; } nf_f8e4m3;
typedef struct nf_f8e5m2 { uint8_t bits; } nf_f8e5m2;
// clang-format on

typedef struct nf_argument {
  int32_t kind, dtype, rank, is_read_only;
  void *data;
  int64_t sizes[NF_MAX_RANK], strides[NF_MAX_RANK]; // Strides count elements.
  double real;                                      // Of NF_FLOAT.
  int64_t integer;                                  // Of NF_INT, NF_BOOL and NF_RUNTIME_INT.
} nf_argument;

/// As nf::Call. Bit i of a set stands for parameter i.
typedef struct nf_call {
  const nf_argument *arguments; // One for each parameter.
  size_t argument_count;
  uint64_t gradients;         // Forward: those that the tape must allow. Backward: those wanted.
  const nf_argument *outputs; // By result, or by parameter. nf_prepare needs none.
  size_t output_count;
  const nf_plan *forward;        // Null, or for a backward call the plan that wrote the tape.
  const nf_argument *cotangents; // By result; NF_NONE where no gradient arrives.
  size_t cotangent_count;
  uint64_t accumulated; // The gradients that are added to their outputs.
} nf_call;

/// The tape and the workspace start at multiples of 64 bytes.
typedef struct nf_resources {
  void *stream;
  void *tape;
  size_t tape_bytes;
  void *workspace; // If null, the device lends its own, which a CUDA graph cannot capture.
  size_t workspace_bytes;
} nf_resources;

/// A call that gives its outputs and cotangents by address alone. Each is laid out as the plan lays
/// out that result or gradient, and has the type that a bundle is compiled for.
typedef struct nf_dense_call {
  const nf_argument *arguments;
  size_t argument_count;
  uint64_t gradients;   // Those that the tape allows, and that a backward call computes.
  void *const *outputs; // By result, or by parameter.
  size_t output_count;
  const void *const *cotangents; // Null, or for a backward call one for each result.
  size_t cotangent_count;
  int32_t accumulate; // Whether all gradients are added to their outputs. A Cache's always is.
} nf_dense_call;

typedef struct nf_needs {
  size_t tape_bytes, workspace_bytes;
} nf_needs;

/// Valid until this thread's next failure.
const char *nf_last_error(void);
void nf_set_num_threads(int threads);

/// `cpu`, `sim`, `cuda` or `cuda:1`. The simulator runs on host memory.
int nf_device_open(const char *name, nf_device **device);
int nf_device_simulate(int major, int minor, int multiprocessors, uint64_t seed,
                       nf_device **device);
/// `cpu`, `sm_80` or `sm_90a`: the best target that the device runs.
const char *nf_device_target(const nf_device *device);
void nf_device_free(nf_device *device);

int nf_bundle_load(const char *path, nf_bundle **bundle);
/// The same from memory, which it does not keep.
int nf_bundle_read(const void *bytes, size_t size, nf_bundle **bundle);
/// Null past the last function.
const char *nf_bundle_function_name(const nf_bundle *bundle, size_t index);
int nf_bundle_function(const nf_bundle *bundle, const char *name, nf_function **function);
void nf_bundle_free(nf_bundle *bundle);

/// Null past the last parameter.
const char *nf_function_parameter_name(const nf_function *function, size_t index);
/// Writes the parameter's default and gives 1, or gives 0 if it has none.
int nf_function_parameter_default(const nf_function *function, size_t index, nf_argument *value);
void nf_function_free(nf_function *function);

/// Chooses and loads the program for a call, to learn what memory it needs.
int nf_prepare(nf_function *function, const nf_device *device, const nf_call *call, nf_plan **plan);
/// Gives the name of the plan's `n`th output, or null past the last. Writes its position in
/// nf_call::outputs, and its type, sizes and strides.
const char *nf_plan_output(const nf_plan *plan, size_t n, size_t *position, nf_argument *output);
/// The schedule of the `n`th kernel in words, or null past the last.
const char *nf_plan_schedule(const nf_plan *plan, size_t n);
size_t nf_plan_tape_bytes(const nf_plan *plan);
size_t nf_plan_workspace_bytes(const nf_plan *plan);
int64_t nf_plan_bytes_moved(const nf_plan *plan);
void nf_plan_free(nf_plan *plan);

/// Checks and runs a call. `resources` may be null.
int nf_run(nf_function *function, const nf_device *device, const nf_call *call,
           const nf_resources *resources);

/// The same for a dense call. A backward one repeats the arguments and the tape of its forward
/// call.
int nf_run_dense(nf_function *function, const nf_device *device, const nf_dense_call *call,
                 const nf_resources *resources);
/// The memory that serves every pass with these arguments: plain, forward, backward and, if the
/// call says so, accumulating. It ignores the call's outputs and cotangents.
int nf_measure_dense(nf_function *function, const nf_device *device, const nf_dense_call *call,
                     nf_needs *needs);

/// The first of two phases: checks `call`, which has all its outputs, and loads its code. The
/// executor remembers the call's addresses and scalars.
int nf_executor_create(nf_function *function, const nf_device *device, const nf_call *call,
                       size_t *workspace_bytes, nf_executor **executor);
/// The second phase, any number of times. It allocates nothing, and on a card waits for nothing.
/// The workspace may start at any address. `resources` may be null if the call needs none.
int nf_executor_run(const nf_executor *executor, const nf_resources *resources);
/// For its tape's size, and for nf_call::forward. It lives as long as the executor.
const nf_plan *nf_executor_plan(const nf_executor *executor);
void nf_executor_free(nf_executor *executor);

// NOLINTEND(modernize-use-using)
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
