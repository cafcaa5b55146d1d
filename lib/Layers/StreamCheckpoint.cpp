// Streaming norms in safetensors files.
#include "StreamState.h"

#include <algorithm>

namespace nf {
namespace {

std::string prefixOf(const std::string &name) { return name.empty() ? "" : name + "."; }

Status inFile(const io::Safetensors &file, const std::string &name, const Status &status) {
  if (status.code() != StatusCode::InvalidArgument)
    return status;
  return {StatusCode::InvalidFile,
          file.path() + ": " + (name.empty() ? "" : "layer " + name + ": ") + status.message()};
}

Status reportMissing(const io::Safetensors &file, const std::string &name) {
  const std::string suffix = std::string(".") + layers::kVersionName;
  std::string known;
  for (const std::string &tensor : file.names())
    if (tensor == layers::kVersionName || tensor.ends_with(suffix))
      known += (known.empty() ? "'" : ", '") +
               tensor.substr(0, tensor.size() - std::min(tensor.size(), suffix.size())) + "'";
  return {StatusCode::InvalidFile,
          file.path() + (known.empty() ? ": not a checkpoint of a streaming norm"
                                       : ": there is no layer '" + name + "'; it has " + known)};
}

Result<StateDict> readLayer(const io::Safetensors &file, const std::string &name) {
  const std::vector<std::string> present = file.names();
  StateDict state;
  for (const std::string &key : layers::stateNames()) {
    if (!std::ranges::binary_search(present, prefixOf(name) + key))
      continue;
    NF_ASSIGN(stored, file.tensor(prefixOf(name) + key));
    NF_ASSIGN(copy, Tensor::upload(Device::cpu(), stored.view));
    state[key] = copy;
  }
  if (!state.contains(layers::kVersionName))
    return reportMissing(file, name);
  return state;
}

Status appendState(const StreamNorm &layer, const std::string &name, std::vector<Tensor> &memory,
                   std::vector<io::NamedView> &views) {
  NF_ASSIGN(state, layer.stateDict());
  for (const auto &[key, tensor] : state)
    views.push_back({prefixOf(name) + key, memory.emplace_back(tensor)});
  return {};
}

} // namespace

Result<StateDict> readStateDict(const std::string &path, const std::string &name) {
  NF_ASSIGN(file, io::Safetensors::open(path));
  return readLayer(file, name);
}

Status saveCheckpoint(const std::string &path, List<NamedLayer> layers, List<io::NamedView> tensors,
                      const Device &device, List<io::NamedView> extras, Stream stream) {
  std::vector<Tensor> memory;
  std::vector<io::NamedView> states(extras.begin(), extras.end());
  for (const auto &[name, layer] : layers)
    NF_TRY(appendState(layer, name, memory, states));
  return saveCheckpoint(path, tensors, device, states, stream);
}

Status loadCheckpoint(const io::Safetensors &file, List<NamedLayer> layers,
                      List<io::NamedView> tensors, const Device &device, Stream stream) {
  std::vector<StateDict> states;
  for (const auto &[name, layer] : layers) {
    NF_ASSIGN(state, readLayer(file, name));
    NF_TRY(inFile(file, name, layer.checkStateDict(state)));
    states.push_back(std::move(state));
  }
  NF_TRY(loadCheckpoint(file, tensors, device, stream));
  for (size_t i = 0; i < layers.size(); ++i)
    NF_TRY(layers[i].layer.loadStateDict(states[i]));
  return {};
}

Status StreamNorm::save(const std::string &path) const {
  std::vector<Tensor> memory;
  std::vector<io::NamedView> views;
  NF_TRY(appendState(*this, "", memory, views));
  return io::writeSafetensors(path, views);
}

Status StreamNorm::load(const std::string &path, const std::string &name) {
  NF_ASSIGN(file, io::Safetensors::open(path));
  return loadCheckpoint(file, {{name, *this}}, {}, Device::cpu());
}

} // namespace nf
