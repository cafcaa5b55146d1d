#include "Shares.h"

using namespace mlir;

namespace nf::cpu {

static Range partsOf(KernelBuilder &b, const Jobs &jobs, Int task) {
  Int all = b.size(jobs.count * jobs.parts), tasks = b.size(jobs.threads);
  return {all * task / tasks, all * (task + 1) / tasks};
}

void forEachShare(KernelBuilder &b, const Jobs &jobs, function_ref<void(const Share &)> body) {
  Range own = partsOf(b, jobs, b.task());
  Int parts = b.size(jobs.parts), zero = b.size(0), one = b.size(1);
  b.forEach({own.begin / parts, (own.end + parts - 1) / parts}, one, [&](Int job) {
    Range taken{(own.begin - job * parts).max(zero), (own.end - job * parts).min(parts)};
    body({job, taken, (parts - taken.length()).isZero(), taken.begin.min(one)});
  });
}

void whenJobIsLeft(KernelBuilder &b, const Jobs &jobs, Int task,
                   function_ref<void(Int, Range)> body) {
  Range own = partsOf(b, jobs, task);
  Int parts = b.size(jobs.parts), job = own.end / parts, begin = job * parts;
  b.when(b.both(begin < own.end, own.begin < begin + 1), [&] {
    Int all = b.size(max(jobs.count * jobs.parts, 1));
    body(job, {task + 1, ((begin + parts) * b.size(jobs.threads) + all - 1) / all});
  });
}

} // namespace nf::cpu
