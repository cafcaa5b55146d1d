#include "Ptxas.h"

#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace nf::test {

bool hasPtxas() { return std::filesystem::exists(NF_PTXAS); }

static bool succeeds(std::vector<std::string> &arguments, const std::string &log) {
  std::vector<char *> argv;
  for (std::string &argument : arguments)
    argv.push_back(argument.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  int status = 0;
  bool hasStarted = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  return hasStarted && waitpid(child, &status, 0) == child && status == 0;
}

std::string complaintsOfPtxas(const Program &program, bool mayUseLocalMemory) {
  std::string stem =
      std::filesystem::temp_directory_path() / ("normfuse-" + std::to_string(getpid()));
  std::string source = stem + ".ptx", log = stem + ".log";
  std::ofstream(source) << program.code;
  std::vector<std::string> arguments{
      NF_PTXAS, "-arch",     program.target == Target::SM90A ? "sm_90a" : "sm_80",
      "-o",     "/dev/null", source};
  if (!mayUseLocalMemory)
    arguments.insert(arguments.end(), {"--warn-on-spills", "--warn-on-local-memory-usage"});
  std::string complaints = succeeds(arguments, log) ? "" : "ptxas failed\n";
  std::ifstream printed(log);
  complaints.append(std::istreambuf_iterator<char>(printed), {});
  std::filesystem::remove(source);
  std::filesystem::remove(log);
  return complaints;
}

} // namespace nf::test
