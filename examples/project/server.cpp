// A server's loop: threads take requests of any length from a queue, and share one kernel.
#include "normfuse/normfuse.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <future>
#include <mutex>
#include <queue>
#include <thread>

namespace {

constexpr int64_t kWidth = 256;
constexpr int kWorkers = 4, kRequests = 200;
constexpr const char *kSource = R"(
def rms(x: Tensor[N, D], w: Tensor[D], eps: float = 1e-6):
    return x * rsqrt(mean(x * x, -1, keepdims=True) + eps) * w
)";

/// Its tensors are aligned, and so are all served by one program.
class Server {
public:
  Server(nf::Kernel rms, nf::Tensor weight) : rms_(std::move(rms)), weight_(std::move(weight)) {
    for (int i = 0; i < kWorkers; ++i)
      workers_.emplace_back([this](const std::stop_token &stop) { work(stop); });
  }

  std::future<nf::Result<nf::Tensor>> submit(nf::Tensor x) {
    std::lock_guard lock(mutex_);
    arrived_.notify_one();
    return queue_.emplace([this, x = std::move(x)] { return answer(x); }).get_future();
  }

private:
  using Request = std::packaged_task<nf::Result<nf::Tensor>()>;

  /// Runs on many threads at once, with no lock. A bad request is an error for its sender alone.
  nf::Result<nf::Tensor> answer(const nf::Tensor &x) const {
    NF_ASSIGN(results, rms_.run({x, weight_}));
    return results[0].tensor;
  }

  void work(const std::stop_token &stop) {
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      Request request = std::move(queue_.front());
      queue_.pop();
      lock.unlock();
      request();
      lock.lock();
    }
  }

  const nf::Kernel rms_;
  const nf::Tensor weight_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::queue<Request> queue_;
  std::vector<std::jthread> workers_; // Last, so that they stop first.
};

nf::Result<nf::Tensor> filled(std::initializer_list<int64_t> sizes, float value) {
  const nf::TensorView like(static_cast<void *>(nullptr), nf::DType::F32, sizes);
  NF_ASSIGN(tensor, nf::Tensor::allocate(nf::Device::cpu(), like));
  std::fill_n(static_cast<float *>(tensor.data), tensor.elementCount(), value);
  return tensor;
}

nf::Status serve() {
  NF_ASSIGN(norms, nf::Module::parse(kSource));
  NF_ASSIGN(rms, norms.compile("rms", {"?x256xf32", "256xf32"}));
  NF_ASSIGN(weight, filled({kWidth}, 3));
  const uint64_t atStart = nf::stats().compilations;

  Server server(rms, weight);
  std::vector<std::future<nf::Result<nf::Tensor>>> replies;
  for (int rows = 1; rows <= kRequests; ++rows) {
    NF_ASSIGN(x, filled({rows, kWidth}, static_cast<float>(rows)));
    replies.push_back(server.submit(x));
  }
  NF_ASSIGN(narrow, filled({2, 100}, 1));
  std::printf("refused: %s\n", server.submit(narrow).get().status().message().c_str());

  int right = 0; // Rows of equal numbers are normalised to the weight.
  for (auto &reply : replies) {
    NF_ASSIGN(y, reply.get());
    const auto *first = static_cast<const float *>(y.data);
    right += std::all_of(first, first + y.elementCount(),
                         [](float value) { return std::abs(value - 3) < 1e-4F; });
  }
  std::printf("%d of %d right; programs compiled: %d at the start, %d while serving\n", right,
              kRequests, static_cast<int>(atStart),
              static_cast<int>(nf::stats().compilations - atStart));
  return {};
}

} // namespace

int main() {
  const nf::Status status = serve();
  if (!status)
    std::fprintf(stderr, "%s\n", status.message().c_str());
  return status ? 0 : 1;
}
