#include "ChainKernel.h"

#include "Methods.h"

using namespace mlir;

namespace nf::cpu {

ScheduledLaunch emitChain(kernel::LaunchOp launch, const ChainSchedule &schedule,
                          const Processor &processor) {
  const Jobs &jobs = schedule.jobs;
  ScratchLayout layout(schedule);
  Value buffer = allocateScratch(launch, schedule.word, jobs.threads * layout.words);

  KernelBuilder b(launch, processor);
  forEachShare(b, jobs, [&](const Share &share) {
    Scratch scratch(b, schedule, layout, buffer, b.task(), share.slot);
    (schedule.hasFewRows ? emitFewRowsShare : emitPackedShare)(scratch, share);
  });
  ScheduledLaunch scheduled{{.arguments = b.finish(),
                             .tasks = jobs.threads,
                             .threads = jobs.threads,
                             .schedule = schedule.str()}};
  if (jobs.leavesSums == 0)
    return scheduled;

  constexpr StringLiteral kSuffix = "_finish";
  KernelBuilder finish(launch, processor, kSuffix);
  finish.forEach(finish.size(jobs.threads), 1, [&](Int task) {
    whenJobIsLeft(finish, jobs, task, [&](Int job, Range others) {
      Scratch first(finish, schedule, layout, buffer, task, finish.size(0));
      (schedule.hasFewRows ? finishFewRowsJob : finishPackedJob)(first, job, others);
    });
  });
  Size threads = schedule.hasFewRows ? 1 : jobs.threads;
  scheduled.after.push_back({.kernel = (launch.getName() + kSuffix).str(),
                             .arguments = finish.finish(),
                             .tasks = threads * jobs.leavesSums,
                             .threads = threads,
                             .schedule = "adds the shares of jobs that threads have split"});
  return scheduled;
}

} // namespace nf::cpu
